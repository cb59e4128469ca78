"""Text recognition for scanned pages, with the English and Chinese models in the rapidocr package."""

import threading
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from memory_engine.documents.pdf_lines import Line

# With explicit paths, rapidocr never downloads a model.
_MODEL_FILES = {
    "Det": "PP-OCRv6_det_small.onnx",
    "Cls": "ch_ppocr_mobile_v2.0_cls_mobile.onnx",
    "Rec": "PP-OCRv6_rec_small.onnx",
}
_ENGINE_LOCK = threading.Lock()  # the engine keeps state between the stages of a call
_HEADING_HEIGHT_RATIO = 1.45  # the height of a detected line also varies with its letters


def is_ocr_installed() -> bool:
    """Return whether the `ocr` extra is installed."""
    return find_spec("rapidocr") is not None


@cache
def _load_engine() -> Any:
    from rapidocr import RapidOCR

    paths = {
        f"{stage}.model_path": str(files("rapidocr") / "models" / name)
        for stage, name in _MODEL_FILES.items()
    }
    return RapidOCR(params=paths | {"Global.log_level": "critical"})


def recognize_lines(image: Any, scale: float) -> list[Line]:
    """Return the lines in the BGR array `image`, which has `scale` pixels per point, from top to bottom."""
    from memory_engine.documents.pdf_lines import MARGIN_FRACTION, Cell, Line

    with _ENGINE_LOCK:
        result = _load_engine()(image)
    if not result.txts:
        return []
    page_height = len(image) / scale
    rows: list[tuple[float, float, list[Cell]]] = []
    for box, text in sorted(
        zip(result.boxes / scale, result.txts, strict=True), key=lambda item: item[0][:, 1].mean()
    ):
        center, height = float(box[:, 1].mean()), float(box[3, 1] - box[0, 1])
        if not rows or center - rows[-1][0] > height / 2:
            rows.append((center, height, []))
        rows[-1][2].append(Cell(text, float(box[:, 0].min()), float(box[:, 0].max())))
    body_height = sorted(height for _, height, _ in rows)[len(rows) // 2]
    return [
        Line(
            tuple(sorted(cells, key=lambda cell: cell.left)),
            baseline=page_height - center,
            size=18 if height > _HEADING_HEIGHT_RATIO * body_height else 11,
            in_margin=not MARGIN_FRACTION < center / page_height < 1 - MARGIN_FRACTION,
        )
        for center, height, cells in rows
    ]
