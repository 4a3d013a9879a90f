import pytest

from attncore.data.own.load import read


@pytest.fixture
def ring(tmp_path):
    """Read 30 nodes, each linked to the next and to the fourth next, with any file replaced."""

    def call(edges=None, nodes=None, label="class", kinds="csv csv", **options):
        files = {
            "edges": edges or "".join(f"{i},{(i + d) % 30}\n" for d in (4, 1) for i in range(30)),
            "nodes": nodes or "id,class\n" + "".join(f"{i},{'ab'[i % 2]}\n" for i in range(30)),
        }
        for (name, content), extension in zip(files.items(), kinds.split(), strict=True):
            files[name] = tmp_path / f"{name}.{extension}"
            files[name].write_bytes(content.encode() if isinstance(content, str) else content)
        return read(**files, label=label, **options)

    return call
