"""Routes for knowledge bases: the private one of `user` if given, else the tenant's shared one."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response, UploadFile
from pydantic import BaseModel, Field

from memory_engine import Block, Document, InputError, NotFoundError
from memory_engine.api.knowledge import TextFormat
from memory_engine.server import schemas
from memory_engine.server.access import ReadAccess, WriteAccess
from memory_engine.server.conversations import build_search_response
from memory_engine.server.responses import build_json_response

router = APIRouter(prefix="/v1", tags=["documents"])

MAX_BATCH_DOCUMENTS = 1000


class AddDocumentRequest(schemas.AddDocumentRequest):
    format: TextFormat = Field(default="markdown", description="How `text` is parsed.")


class AddDocumentsRequest(schemas.StrictRequest):
    user: schemas.DocumentOwner = None
    documents: list[AddDocumentRequest] = Field(min_length=1, max_length=MAX_BATCH_DOCUMENTS)


class UploadRequest(schemas.StrictRequest):
    file: list[UploadFile] = Field(min_length=1, description="The suffix of its name selects the reader.")
    user: schemas.DocumentOwner = None
    metadata: str | None = Field(default=None, description="A JSON object, stored with each document.")
    encoding: str | None = Field(default=None, description="The encoding of text files.")
    id: str | None = Field(default=None, description="For a single file. By default, the file's name.")
    title: str | None = Field(default=None, description="For a single file.")
    source: str | None = Field(default=None, description="For a single file. It is never opened.")


class DocumentListParams(schemas.DocumentPageParams):
    where: str | None = Field(default=None, description="A filter on metadata, as JSON.")


class BatchFailure(BaseModel):
    index: int = Field(description="The position in the request, from 0.")
    name: str | None = Field(description="The document's id or file name.")
    message: str


class BatchResponse(BaseModel):
    items: list[Document]
    failed: list[BatchFailure]


@router.post("/documents/search", response_model=schemas.SearchResponse)
def search_documents(access: ReadAccess, request: schemas.DocumentSearchRequest) -> Response:
    """Search a knowledge base."""
    return build_search_response(access.get_knowledge(request.user).search(**request.to_kwargs()))


@router.post("/documents", response_model=Document)
def add_document(access: WriteAccess, request: AddDocumentRequest) -> Response:
    """Store a document, or replace the one with this `id`."""
    return build_json_response(access.get_writable_knowledge(request.user).add(**request.to_kwargs()))


@router.post("/documents/batch", response_model=BatchResponse)
def add_documents(access: WriteAccess, request: AddDocumentsRequest) -> Response:
    """Store several documents. An invalid one is listed in `failed`, and does not affect the others."""
    owners = [request.user if document.user is None else document.user for document in request.documents]
    writes = [
        (document.id, partial(access.get_writable_knowledge(owner).add, **document.to_kwargs()))
        for owner, document in zip(owners, request.documents, strict=True)
    ]
    return _run_batch(writes)


@router.post("/documents/files", response_model=BatchResponse)
def upload_files(
    access: WriteAccess, request: Annotated[UploadRequest, Form(media_type="multipart/form-data")]
) -> Response:
    """Store uploaded files. An unreadable one is listed in `failed`, and does not affect the others."""
    knowledge, uploads = access.get_writable_knowledge(request.user), request.file
    options = request.to_kwargs("file") | {"metadata": _parse_json_field("metadata", request.metadata)}
    if len(uploads) > 1 and (request.id or request.title or request.source):
        raise InputError(f"file: id, title and source apply to a single file, got {len(uploads)} files.")
    if len({upload.filename for upload in uploads}) < len(uploads):
        raise InputError("file: two files have the same name, so one would replace the other. Rename one.")

    def store_upload(upload: UploadFile) -> Document:
        return knowledge.add_file(upload.filename or "", content=upload.file.read(), **options)

    return _run_batch((upload.filename, partial(store_upload, upload)) for upload in uploads)


@router.get("/documents", response_model=schemas.Page[Document])
def list_documents(access: ReadAccess, request: Annotated[DocumentListParams, Query()]) -> Response:
    """List the documents of a knowledge base."""
    documents = access.get_knowledge(request.user).list(where=_parse_json_field("where", request.where))
    return build_json_response(request.paginate(documents))


@router.get("/document", response_model=list[Block])
def get_document(access: ReadAccess, request: Annotated[schemas.DocumentRequest, Query()]) -> Response:
    """Return the stored blocks of a document."""
    return build_json_response(access.get_knowledge(request.user).blocks(request.id))


@router.delete("/documents", status_code=204)
def delete_document(access: WriteAccess, request: Annotated[schemas.DocumentRequest, Query()]) -> None:
    """Delete a document."""
    if not access.get_writable_knowledge(request.user).delete(request.id):
        raise NotFoundError(f"id: there is no document {request.id!r}.")


def _parse_json_field(field: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{field}: not valid JSON ({error}).") from None


def _run_batch(writes: Iterable[tuple[str | None, Callable[[], Document]]]) -> Response:
    """Run each named write. Raises `InputError` if all of them fail."""
    documents, failures = [], []
    for index, (name, write) in enumerate(writes):
        try:
            documents.append(write())
        except InputError as error:
            printable_name = name and name.encode(errors="replace").decode()
            failures.append(BatchFailure(index=index, name=printable_name, message=str(error)))
    if not documents:
        raise InputError(" ".join(failure.message for failure in failures[:10]))
    return build_json_response({"items": documents, "failed": failures})
