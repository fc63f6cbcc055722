import os
import subprocess

import pytest

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files import atomic
from pytest_oloproof.files.atomic import locked, write_atomically
from pytest_oloproof.files.text import read_text


def test_a_byte_order_mark_and_line_endings_leave_no_trace(save):
    assert read_text(save("a", "\ufeffé\r\nb\rc\u2028d\n")) == "é\nb\nc\u2028d\n"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n\xe9t\xe9", 3, "0xE9 is not UTF-8"),
        (b"a\n" * 20_000 + b"caf\xe9\n", 20_001, "0xE9 is not UTF-8"),
        ("a\nb".encode("utf-16"), 1, "UTF-16"),
        ("a\nb".encode("utf-16-le"), 1, "UTF-16"),
    ],
    ids=["latin-1", "far down", "utf-16", "utf-16 without a mark"],
)
def test_other_encodings_are_refused_by_line(save, content, line, cause):
    with pytest.raises(ConfigError, match=f"a.csv:{line}: .*{cause}"):
        read_text(save("a.csv", content))


def test_what_is_not_a_readable_file(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30 + 1)
    for name, cause in [("gone", "no such file"), (".", "folder"), ("huge", "1 GiB")]:
        with pytest.raises(ConfigError, match=cause):
            read_text(tmp_path / name)


def test_writing_keeps_the_mode_and_the_link(save, tmp_path):
    real = save("real", "old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["link", "real"]


def test_a_new_file_gets_folders_and_the_usual_mode(save, tmp_path):
    write_atomically(new := tmp_path / "a" / "b" / "c", b"x")
    assert new.stat().st_mode == save("usual", "x").stat().st_mode


def test_a_full_disk_leaves_the_old_file(save, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = save("a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ConfigError, match="cannot be written: No space"):
        write_atomically(path, b"new")
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_a_link_shares_the_lock_which_git_does_not_see(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "LOCK_TIMEOUT_S", 0)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with locked(tmp_path / "real"):
        with pytest.raises(ConfigError, match="still editing"), locked(tmp_path / "link"):
            pass
        status = subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path)
    assert status == b"?? link\n"
