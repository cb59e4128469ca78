"""Kill a writer at random moments, and check the store after each kill.

python benchmarks/crashes.py --kills 200
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

from synthetic_data import generate_sentence, open_store

USER_COUNT = 3
BATCH_SIZE = 3


def generate_batch(name: str) -> list[dict[str, str]]:
    keys = [f"{name}.{index}" for index in range(BATCH_SIZE)]
    return [{"role": "user", "id": key, "content": generate_sentence(random.Random(key))} for key in keys]


def write_until_killed(directory: Path, run_index: int, sender: Connection) -> None:
    """Add, index and delete in a loop, so that the kill can interrupt any of these operations."""
    sender.send(None)
    memory, rng = open_store(directory), random.Random(run_index)
    for batch_index in count():
        user, name = memory.user(str(batch_index % USER_COUNT)), f"{run_index}-{batch_index}"
        user.session(str(run_index)).add(generate_batch(name))
        sender.send(name)
        if rng.random() < 0.1:
            memory.flush()
        if rng.random() < 0.03:
            user.session("temporary").add(generate_batch(name))
            user.session("temporary").forget()
        time.sleep(0.01)


def run_and_kill_writer(directory: Path, run_index: int, delay_seconds: float) -> list[str]:
    """Kill a writer after `delay_seconds`, and return the names of the batches that it acknowledged."""
    process_context = multiprocessing.get_context("forkserver")
    process_context.set_forkserver_preload(["memory_engine", "chromadb"])
    receiver, sender = process_context.Pipe(duplex=False)
    writer = process_context.Process(target=write_until_killed, args=(directory, run_index, sender))
    writer.start()
    sender.close()
    receiver.recv()
    time.sleep(delay_seconds)
    assert writer.is_alive(), "the writer exited before the kill"
    writer.kill()
    writer.join()
    names = []
    with suppress(EOFError):
        while True:
            names.append(receiver.recv())
    return names


def verify_store(directory: Path, run_indices: range, acknowledged: list[str], *, verify_index: bool) -> None:
    with open_store(directory, background=False) as memory:
        chats = [
            memory.user(str(user)).session(str(run_index))
            for user in range(USER_COUNT)
            for run_index in run_indices
        ]
        stored = [message for chat in chats for message in chat.messages()]
        batches = Counter(message.id.partition(".")[0] for message in stored)
        assert set(acknowledged) <= batches.keys(), "an acknowledged write was lost"
        assert set(batches.values()) <= {BATCH_SIZE}, "a batch was stored partially or twice"
        assert all(message.text == generate_sentence(random.Random(message.id)) for message in stored)
        if verify_index:
            assert memory.flush() == ()
            assert (memory.stats().unembedded_passages, memory.stats().unindexed_chunks) == (0, 0)
            assert memory.doctor(repair=False) == []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, acknowledged = random.Random(options.seed), []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for run_index in range(options.kills):
            acknowledged += (new_batches := run_and_kill_writer(directory, run_index, rng.uniform(0, 1.5)))
            verify_store(
                directory, range(run_index, run_index + 1), new_batches, verify_index=run_index % 10 == 9
            )
        verify_store(directory, range(options.kills), acknowledged, verify_index=True)
    print(f"{options.kills} kills: {BATCH_SIZE * len(acknowledged)} acknowledged messages, each there once.")


if __name__ == "__main__":
    main()
