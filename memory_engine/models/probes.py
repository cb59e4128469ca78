"""Fixed sentences for calibrating, identifying and validating a model."""

# The sentences of a pair are semantically related. Different pairs are unrelated.
PARAPHRASES = (
    ("The train to the airport leaves every twenty minutes.", "How often does the airport train run?"),
    ("My daughter started piano lessons last spring.", "When did she begin learning the piano?"),
    ("The invoice was paid twice by mistake.", "Was there a duplicate payment on the bill?"),
    ("Tomatoes need full sun and regular watering.", "How do I grow tomato plants?"),
    ("The server crashed because the disk was full.", "What caused the server outage?"),
    ("I have been getting headaches in the afternoon.", "My head often hurts after lunch."),
    ("The empire collapsed after a long civil war.", "Why did the empire fall?"),
    ("Our team lost the final on penalties.", "Who won the championship match?"),
    ("We adopted a grey kitten from the shelter.", "Do they have a cat?"),
    ("Bake the bread for forty minutes in a hot oven.", "How long does a loaf take to bake?"),
    ("The landlord raised the rent again this year.", "Has the flat become more expensive?"),
    ("A comet's tail always points away from the sun.", "Which way does the tail of a comet point?"),
)
PARAPHRASE_TEXTS = tuple(text for pair in PARAPHRASES for text in pair)

# For quantization only. English-only models cannot embed Chinese, so similarity calibration excludes these.
VALIDATION_TEXTS = (
    *PARAPHRASE_TEXTS,
    "我上周订的那本书到现在还没有发货。",
    "会议改到星期四下午三点，地点不变。",
    '{"order": "K2291-B", "total": 41.5}',
    " ".join(statement for statement, _ in PARAPHRASES),
)
