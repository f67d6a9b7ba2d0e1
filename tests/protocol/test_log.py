import re
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from keysarium_worker.protocol.log import LogFollower, LogWriter


def assert_is_a_cut_of(content, stream):
    """Every byte is at its true place, and every gap is counted."""
    position = 0
    for number, part in enumerate(re.split(rb"\n\[keysarium-worker: (\d+) bytes left out\]\n", content)):
        if number % 2 == 0:
            assert part == stream[position : position + len(part)]
        position += int(part) if number % 2 else len(part)
    assert position == len(stream)


@given(st.lists(st.tuples(st.integers(0, 6000), st.booleans()), max_size=12))
def test_the_file_and_a_follower_account_for_every_byte(steps):
    numbers = b"".join(b"%d " % number for number in range(20_000))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        writer, follower, written, followed = LogWriter(str(path), 4096), LogFollower(str(path)), 0, b""
        for size, looks in steps:
            writer.write(numbers[written : written + size])
            written += size
            followed += follower.read() if looks else b""
            assert path.stat().st_size <= 4096
        assert_is_a_cut_of(path.read_bytes(), numbers[:written])
        assert_is_a_cut_of(followed + follower.read(), numbers[:written])
        writer.close()
        follower.close()
