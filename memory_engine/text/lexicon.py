"""English and Chinese stop words, and English irregular forms."""

STOP_WORDS = frozenset(
    """
    a about above after again all also am an and any anything are aren't as at be because been before being
    between both but by can can't could couldn't did didn't do does doesn't doing don't during each either
    else ever for from had hadn't has hasn't have haven't having he her here hers herself him himself his how
    i if in into is isn't it its itself just let many me might more most much must my myself no nor not of on
    once only or other our ours ourselves over please same shall she should shouldn't so some something such
    than that the their theirs them themselves then there these they this those through to too under until
    up us very was wasn't we were weren't what when where whether which while who whom whose why will with
    won't would wouldn't you your yours yourself
    """.split()
)

STOP_CHARACTERS = frozenset(
    "的了吗呢吧啊呀嘛么什怎哪谁是在有和与及或我你您他她它们这那个些也都就还又很把被给对从请着过"
)

# A stemmer only strips suffixes, so it cannot relate "bought" to "buy".
_IRREGULAR = """
    become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
    child children, choose chose chosen, come came, draw drew drawn, drink drank drunk, drive drove driven,
    eat ate eaten, feed fed, feel felt, fight fought, find found, fly flew flown, foot feet,
    forget forgot forgotten, get got gotten, give gave given, go went gone goes, grow grew grown, hear heard,
    hold held, keep kept, know knew known, lead led, learn learnt, lend lent, lose lost, make made, man men,
    mean meant, meet met, mouse mice, pay paid, ride rode ridden, run ran, say said, see saw seen, sell sold,
    send sent, shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood,
    steal stole stolen, swim swam swum, take took taken, teach taught, tell told, think thought,
    throw threw thrown, tooth teeth, understand understood, wake woke woken, wear wore worn, win won,
    woman women, write wrote written
"""
IRREGULAR_FORMS = {form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms}
