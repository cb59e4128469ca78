import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.paths import REPOSITORY_ROOT

NOTEBOOK_DIRECTORY = REPOSITORY_ROOT / "notebooks"
EXPECTED = {
    "tour": ("<memory_recall", 0),
    "modes": ("stateless    0% of the evidence", 2),
    "threshold": ("false_recall", 1),
}


@pytest.mark.parametrize("file", sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda file: file.stem)
def test_notebook_has_no_saved_output_and_executes(file):
    notebook = nbformat.read(file, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": NOTEBOOK_DIRECTORY}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text, plot_count = EXPECTED[file.stem]
    assert text in "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == plot_count
