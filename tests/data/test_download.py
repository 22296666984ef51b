import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ssd.cli.download_data import run
from ssd.config.compose import compose
from ssd.data.download import Archive, archives_of, download
from ssd.errors import SsdError
from tests.data.folders import VAL, labels_of, opened, pascal_voc


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if (content := server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start : server.cut_at])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.resumes, server.cut_at = {}, [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    """Text stands for a link to that path."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def offer(server, name, content, md5=None):
    server.files[name] = content
    return Archive(f"{server.url}/{name}", md5)


def visible(folder):
    files = {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in files.items() if not name.startswith(".download")}


def test_the_command_leaves_a_folder_that_opens_and_fetches_it_once(server, tmp_path):
    [archive] = archives_of("bccd")
    files = {f"{archive.inner}/{name}": data for name, data in visible(pascal_voc(tmp_path / "source")).items()}
    offer(server, archive.name, zipped(files | {"test.json": b'{"images": []}'}))
    config = compose("download_data", ["name=bccd"], {"mirror": server.url, "output_dir": tmp_path / "bccd"})
    assert labels_of(opened(run(config)).split("val")) == VAL
    run(config)
    assert server.starts == [0]


def test_archives_that_share_folders_are_merged(server, tmp_path):
    first, second = {"kit/2007/a": b"1"}, {"kit/2007/b": b"2", "kit/2012/a": b"3"}
    md5 = hashlib.md5(tarred(first)).hexdigest()
    download([offer(server, "1.tar", tarred(first), md5), offer(server, "2.tar", tarred(second))], tmp_path)
    assert visible(tmp_path) == first | second


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 500]), (False, [0, 0])])
def test_a_broken_connection_is_resumed(resumes, starts, server, tmp_path):
    files = {"a": bytes(range(256)) * 8}
    archives = [offer(server, "a.zip", zipped(files))]
    server.resumes, server.cut_at = resumes, 500
    with pytest.raises(SsdError, match=r"closed early.*again to resume"):
        download(archives, tmp_path)
    assert visible(tmp_path) == {}
    server.cut_at = None
    download(archives, tmp_path)
    assert (visible(tmp_path), server.starts) == (files, starts)


def test_a_whole_archive_that_was_not_unpacked_is_used(server, tmp_path):
    (tmp_path / ".download").mkdir()
    (tmp_path / ".download/a.zip").write_bytes(content := zipped({"a": b"1"}))
    download([offer(server, "a.zip", content)], tmp_path)
    assert (visible(tmp_path), server.starts) == ({"a": b"1"}, [len(content)])


@pytest.mark.parametrize(
    ("name", "content", "md5", "reason"),
    [
        ("a.tar", tarred({"a": b"1"}), "0" * 32, "its MD5 is"),
        ("a.zip", zipped({"a": b"right"}).replace(b"right", b"wrong"), None, "Bad CRC"),
        ("a.zip", b"<html>Sign in</html>", None, "not a zip file"),
        ("a.tar", tarred({"a": b"1", "../../../outside": b"1"}), None, "outside the destination"),
        ("a.tar", tarred({"link": "../../..", "link/outside": b"1"}), None, "outside the destination"),
    ],
    ids=["checksum", "crc", "not an archive", "path", "link"],
)
def test_a_bad_archive_leaves_nothing(name, content, md5, reason, server, tmp_path):
    with pytest.raises(SsdError, match=f"{name} is damaged or unsafe.*{reason}"):
        download([offer(server, name, content, md5)], tmp_path / "data")
    assert {file.name for file in tmp_path.rglob("*")} <= {"data", ".download", "lock"}


def test_a_zip_file_cannot_write_outside_the_folder(server, tmp_path):
    download([offer(server, "a.zip", zipped({"../../../outside": b"1"}))], tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_missing_archive_and_a_folder_in_use_are_refused(server, tmp_path):
    with pytest.raises(SsdError, match=r"absent.zip: HTTP Error 404"):
        download([Archive(f"{server.url}/absent.zip")], tmp_path / "data")
    with pytest.raises(SsdError, match="not an empty folder"):
        download([offer(server, "a.zip", zipped({"a": b"1"}))], tmp_path)
