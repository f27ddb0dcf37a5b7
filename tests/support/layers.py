"""The ways in which real encoders wrap a text."""

import base64
import gzip
import io
import json
import tarfile
import textwrap

import yaml


def b64(text):
    return base64.b64encode(text.encode()).decode()


def zipped(text):
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def tarred(text):
    archive, entry = io.BytesIO(), tarfile.TarInfo("values.yaml")
    entry.size = len(text.encode())
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(text.encode()))
    return base64.b64encode(gzip.compress(archive.getvalue(), mtime=0)).decode()


def block(text, width):
    return "value: |\n" + textwrap.indent("\n".join(textwrap.wrap(b64(text), width)), "  ") + "\nca.crt: x\n"


LAYERS = {
    "base64": b64,
    "base64 for URLs, unpadded": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "base64 after other text": lambda text: f"https://example.com/a/{b64(text)}",
    "base64 as coreutils wraps it": lambda text: base64.encodebytes(text.encode()).decode() + "EOF\n",
    "base64 in a YAML block": lambda text: block(text, 70),
    "base64 with CRLF": lambda text: block(text, 64).replace("\n", "\r\n"),
    "docker's auth": lambda text: json.dumps({"registry": {"auth": b64(f"<token>:{text}")}}),
    "gzip": zipped,
    "tar": tarred,
    "UTF-16": lambda text: base64.b64encode(text.encode("utf-16")).decode(),
    "JSON": lambda text: json.dumps({"a": [f"é\n{text}\n"]}),
    "JSON from PHP and .NET": lambda text: json.dumps(text).replace("/", "\\/").replace("+", "\\u002B"),
    "YAML": lambda text: yaml.safe_dump({"a": text, "b": 1}),
    "YAML in double quotes": lambda text: yaml.safe_dump({"a": f"\t{text}"}, default_style='"', width=40),
    "YAML binary": lambda text: yaml.safe_dump({"a": gzip.compress(text.encode(), mtime=0), "b": 1}),
    "a script": lambda text: f"curl -H 'Authorization: Bearer {text}' $URL",
}
