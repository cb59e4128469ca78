"""Compare semantic and fixed-size chunking on the topic shifts in TIAGE's test split. Lower Pk is better.

python benchmarks/chunk_boundaries.py DATA_DIRECTORY
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memory_engine import Memory, Settings

Dialogue = Sequence[tuple[str, str]]


def predict_boundaries(dialogues: Sequence[Dialogue], settings: Settings) -> list[list[bool]]:
    with Memory(":memory:", settings) as memory:
        sessions = [memory.user("all").session(str(index)) for index in range(len(dialogues))]
        for session, dialogue in zip(sessions, dialogues, strict=True):
            session.add(
                {"role": "user", "name": "AB"[turn % 2], "content": text}
                for turn, (text, _) in enumerate(dialogue)
            )
        memory.flush()
        starts = [{first for first, _ in session.chunks()} for session in sessions]
    return [
        [turn + 1 in start_turns for turn in range(len(d))]
        for start_turns, d in zip(starts, dialogues, strict=True)
    ]


def compute_pk(expected: Sequence[bool], predicted: Sequence[bool]) -> float:
    """Return the error rate of same-segment decisions for turns that are half a mean segment apart."""
    window_size = max(2, round(len(expected) / sum(expected) / 2))
    same_segment = [
        (topics := np.cumsum(starts))[window_size:] == topics[:-window_size]
        for starts in (expected, predicted)
    ]
    return float(np.mean(same_segment[0] != same_segment[1]))


def main() -> None:
    all_dialogues = list(json.loads(Path(sys.argv[1], "tiage.json").read_bytes()).values())
    dialogues = all_dialogues[len(all_dialogues) // 2 :]
    expected = [[label != "0" for _, label in dialogue] for dialogue in dialogues]
    turn_count = sum(map(len, dialogues))
    semantic = predict_boundaries(dialogues, Settings())
    fixed = (
        predict_boundaries(dialogues, Settings(embedder=None, chunking="fixed", chunk_bytes=size))
        for size in range(150, 450, 25)
    )
    closest_fixed = min(fixed, key=lambda starts: abs(sum(map(sum, starts)) - sum(map(sum, semantic))))
    for name, predicted in (("semantic", semantic), ("fixed", closest_fixed)):
        errors = list(map(compute_pk, expected, predicted, strict=True))
        margin = 1.96 * np.std(errors) / np.sqrt(len(errors))
        print(
            f"{name}: Pk {np.mean(errors):.3f} ± {margin:.3f}, {turn_count / sum(map(sum, predicted)):.1f} turns per chunk"
        )


if __name__ == "__main__":
    main()
