"""Write, search and forget at a constant rate, and print the process's resources each minute.

python benchmarks/soak.py --minutes 20
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import psutil
from synthetic_data import generate_dialogue, generate_sentence, open_store

USER_COUNT = 200
ROUNDS_PER_SECOND = 5
FORGET_INTERVAL_ROUNDS = 25  # Keeps the store at about 10,000 messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    minutes, rng, process = parser.parse_args().minutes, random.Random(0), psutil.Process()
    with (
        tempfile.TemporaryDirectory() as directory,
        open_store(Path(directory), cache_bytes=16_000_000) as memory,
    ):
        for user_index in range(USER_COUNT):
            memory.user(str(user_index)).session("0").add(generate_dialogue(rng, 2 * FORGET_INTERVAL_ROUNDS))
        started_at, round_count = time.monotonic(), 0
        print("minute  rounds  messages  RSS MB  files  threads")
        for minute in range(1, minutes + 1):
            while time.monotonic() < started_at + 60 * minute:
                round_count += 1
                user = memory.user(str(rng.randrange(USER_COUNT)))
                chat = user.session(str(rng.randrange(3)))
                chat.context(generate_sentence(rng, 8))
                chat.add(generate_dialogue(rng, 2))
                user.search(generate_sentence(rng, 8))
                if round_count % FORGET_INTERVAL_ROUNDS == 0:
                    user.forget()
                time.sleep(max(0, started_at + round_count / ROUNDS_PER_SECOND - time.monotonic()))
            print(
                f"{minute:6}{round_count:8}{memory.stats().messages:10}{process.memory_info().rss / 1e6:8.0f}"
                f"{process.num_fds():7}{process.num_threads():9}",
                flush=True,
            )


if __name__ == "__main__":
    main()
