import pytest


def test_the_page_allows_nothing_inline_or_from_elsewhere(server):
    policy = server.http.get("/").headers["content-security-policy"]
    sources = {word for directive in policy.split("; ") for word in directive.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "'script'"}


def test_a_module_is_served_as_javascript(server):
    assert server.http.get("/console/main.js").headers["content-type"].startswith("text/javascript")


@pytest.mark.parametrize("name", ["absent.js", "__init__.py", "..%2F__init__.py"])
def test_only_the_static_files_are_served(server, name):
    assert server.http.get(f"/console/{name}").status_code == 404
