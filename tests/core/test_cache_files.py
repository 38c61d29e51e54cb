"""The cache's folder: private, sealed, bounded, and never the cause of an error."""

import os
import stat

import pytest

from stepwell import ConfigError
from stepwell.cache import MIB, DiskCache, digest
from stepwell.cli import main

KEY, OTHER, DATA = digest(["a"]), digest(["b"]), b"some code"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "a é" / "cache"))
    monkeypatch.setenv("STEPWELL_CACHE_SIZE", "1")
    made = DiskCache.of_user()
    made.write(KEY, DATA)
    assert made.read(KEY) == DATA
    return made


@pytest.fixture
def entry(cache):
    return cache.folder / f"{KEY}.swc"


def test_parts_of_a_key_do_not_run_together():
    assert len({digest(parts) for parts in (["ab"], ["a", "b"], ["ab", ""], ["\ud800"])}) == 4


def test_every_truncation_and_every_flipped_bit_is_a_miss(cache, entry):
    whole = entry.read_bytes()
    number = int.from_bytes(whole)
    flipped = [(number ^ 1 << bit).to_bytes(len(whole)) for bit in range(8 * len(whole))]
    for damaged in [*(whole[:length] for length in range(len(whole))), *flipped, whole + b"\0"]:
        entry.write_bytes(damaged)
        assert cache.read(KEY) is None
    cache.write(KEY, DATA)
    assert cache.read(KEY) == DATA


def test_an_entry_under_another_name_is_a_miss(cache, entry):
    entry.rename(entry.with_stem(OTHER))
    assert cache.read(OTHER) is None


def test_only_the_owner_can_read_or_write(cache):
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (cache.folder, *cache.folder.iterdir())}
    assert modes == {0o700, 0o600}


def test_what_another_user_may_have_written_is_a_miss(cache, entry, monkeypatch):
    entry.chmod(0o620)
    assert cache.read(KEY) is None
    entry.chmod(0o600)
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.read(KEY) is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../moved")])
def test_what_is_no_plain_file_is_a_miss(cache, entry, make):
    moved = entry.rename(cache.folder.parent / "moved")
    before = moved.read_bytes()
    make(entry)
    assert cache.read(KEY) is None
    cache.write(KEY, b"other code")
    assert moved.read_bytes() == before and not list(cache.folder.glob("*.part"))


def test_a_read_only_cache_still_serves(cache, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    usual = os.open  # the modes of files do not stop root
    monkeypatch.setattr(os, "open", lambda p, how, *a: (refuse if how & 3 else usual)(p, how, *a))
    monkeypatch.setattr(os, "utime", refuse)
    cache.write(OTHER, DATA)
    assert (cache.read(KEY), cache.read(OTHER)) == (DATA, None)


def test_a_folder_that_cannot_be_made_is_a_miss(entry):
    cache = DiskCache(entry / "below a file", MIB)
    cache.write(KEY, DATA)
    assert cache.read(KEY) is None


def test_the_size_is_bounded_and_what_is_in_use_stays(cache):
    for number in range(120):
        if number == 50:
            (cache.folder / "stepwell.usage").unlink()
        cache.write(digest([str(number)]), bytes(30_000))
        os.utime(cache.folder / f"{digest([str(number)])}.swc", (number, number))
        assert cache.read(KEY) == DATA
        assert sum(each.size for each in cache.files()) <= MIB
    assert cache.read(digest(["119"])) and not cache.read(digest(["0"]))
    cache.write(OTHER, bytes(MIB))
    assert (cache.read(OTHER), cache.read(KEY)) == (None, DATA)


def test_the_command_shows_and_clears_only_what_is_ours(cache, capsys):
    (cache.folder / "notes.txt").write_text("mine")
    (cache.folder / f"{OTHER}.0123456789abcdef.part").write_text("left behind")
    assert main(["cache"]) == 0
    assert f"folder:  {cache.folder}\nentries: 2\nsize:    0.0 of 1 MiB" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert "entries: 0" in capsys.readouterr().out
    assert [path.name for path in cache.folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("size", ["-1", "1.5", "2G", "9" * 5000])
def test_a_bad_size_is_refused(monkeypatch, size):
    monkeypatch.setenv("STEPWELL_CACHE_SIZE", size)
    with pytest.raises(ConfigError, match="whole number of MiB"):
        DiskCache.of_user()
