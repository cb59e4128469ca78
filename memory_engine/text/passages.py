"""Splitting of text into passages, the unit that is embedded and scored."""

from memory_engine.text.sentences import split_segments

# UTF-8 length approximates a multilingual model's token count in English and Chinese without a tokenizer.
# This is about 110 tokens. The embedder covers a denser passage with several windows.
PASSAGE_BYTES = 450
_MIN_PARAGRAPH_BYTES = 200


def split_passages(text: str) -> list[str]:
    """Split `text` at sentence ends, preferring paragraph ends. The passages concatenate to `text`."""
    text = text.replace("\0", " ")
    if not text.strip():
        return []
    if "\n" not in text and len(text.encode()) <= PASSAGE_BYTES:
        return [text]
    passages, passage_bytes = [""], 0
    for segment in split_segments(text, PASSAGE_BYTES):
        segment_bytes = len(segment.encode())
        ends_paragraph = passage_bytes >= _MIN_PARAGRAPH_BYTES and passages[-1].rstrip(" \t").endswith(
            ("\n\n", "\n\r\n")
        )
        if (
            (ends_paragraph or passage_bytes + segment_bytes > PASSAGE_BYTES)
            and segment.strip()
            and passage_bytes
        ):
            passages.append("")
            passage_bytes = 0
        passages[-1] += segment
        passage_bytes += segment_bytes
    return passages
