import json

import pytest

from fc_agent.base.errors import missing_extra


@pytest.mark.parametrize(
    ("url", "source"),
    [("file:///src/agent", "file://localhost/src/agent"), ("https://example.com/agent", "https://example.com/agent")],
)
def test_an_install_from_git_gets_its_extra_from_the_same_commit(tmp_path, monkeypatch, url, source):
    info = tmp_path / "fc_agent-1.0.dist-info"
    info.mkdir()
    (info / "direct_url.json").write_text(json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}}))
    monkeypatch.syspath_prepend(tmp_path)
    assert str(missing_extra("mcp", "MCP")).endswith(f"install 'fc-agent[mcp] @ git+{source}@abc'")
