"""The HTTP routes for uploads, batches, formats and filtered listing."""

import io

import httpx
import pytest
from reportlab.pdfgen.canvas import Canvas

from memory_engine.server import create_app
from tests.support.http import serve_app


@pytest.fixture
def create_client(memory):
    with serve_app(create_app(memory)) as url:
        yield lambda **limits: httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {memory.keys.add('acme', **limits)[1]}"},
            timeout=30,
        )


def test_upload_gives_page_citations_and_lists_failures(create_client):
    http, pdf = create_client(), io.BytesIO()
    canvas = Canvas(pdf)
    for line in ("Unpack the kettle.", "The warranty lasts two years."):
        canvas.drawString(72, 500, line)
        canvas.showPage()
    canvas.save()
    files = [
        ("手册.pdf", pdf.getvalue()),
        ("bad.docx", b"x"),
        ("faq.csv", "问题,答案\n包邮吗,满额包邮".encode("gbk")),
    ]
    body = http.post(
        "/v1/documents/files", files=[("file", item) for item in files], data={"metadata": '{"v": 2}'}
    ).json()
    assert [item["id"] for item in body["items"]] == ["手册.pdf", "faq.csv"]
    assert [(item["index"], item["name"]) for item in body["failed"]] == [(1, "bad.docx")]
    hit = http.post("/v1/documents/search", json={"query": "warranty", "threshold": 0}).json()["hits"][0]
    assert (hit["document"], hit["page"], hit["metadata"]) == ("手册.pdf", 2, {"v": 2})


def test_upload_checks_permissions_and_limits(create_client, tmp_path):
    (tmp_path / "local.md").write_text("secret")

    def upload(client, name, content=b"Text.", **data):
        return client.post("/v1/documents/files", files={"file": (name, content)}, data=data).status_code

    assert upload(create_client(read_only=True), "a.md") == 403
    assert [
        upload(create_client(user="ann"), "a.md", **data) for data in ({}, {"user": "bob"}, {"user": "ann"})
    ] == [403, 403, 200]
    http = create_client()
    assert upload(http, str(tmp_path / "local.md"), b"") == 400
    assert upload(http, "a.rst", b"a" * 2_000_001) == 400
    assert upload(http, "a.md", metadata="{") == 400
    assert upload(http, "a.md", usr="ann") == 400
    assert http.get("/v1/documents").json()["items"] == []


def test_batch_parses_html_and_listing_filters(create_client):
    http = create_client()
    page = "<title>退款</title><script>track()</script><p>五天到账</p>"
    documents = [
        {"id": "page", "text": page, "format": "html", "metadata": {"lang": "zh"}},
        {"text": " "},
        {"text": "Five days."},
    ]
    body = http.post("/v1/documents/batch", json={"documents": documents}).json()
    assert (len(body["items"]), [item["index"] for item in body["failed"]]) == (2, [1])
    assert http.post("/v1/documents", json={"text": page, "format": "html"}).json()["title"] == "退款"
    assert [block["text"] for block in http.get("/v1/document", params={"id": "page"}).json()] == ["五天到账"]
    assert [
        item["id"] for item in http.get("/v1/documents", params={"where": '{"lang": "zh"}'}).json()["items"]
    ] == ["page"]
    assert http.get("/v1/documents", params={"where": "[1]"}).status_code == 400
