from pathlib import Path

import pytest

from streamrec.errors import SettingsError
from streamrec.query import RECOMMEND
from streamrec.settings import PipelineSpec, load_settings


def write(text, name="streamrec.toml", encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)


def test_the_defaults_are_local_and_need_no_redis():
    settings = load_settings()
    assert (settings.redis_url, settings.api_key, settings.scale) == (None, None, None)
    assert (settings.host, settings.port) == ("127.0.0.1", 8377)
    assert (settings.data_dir, settings.namespace) == (Path(".streamrec"), "streamrec")
    assert settings.memory == 10**9
    assert not list(Path.cwd().iterdir())


def test_an_argument_beats_the_environment_which_beats_the_file(monkeypatch):
    write('namespace = "file"\nport = 1\nhost = "file"')
    monkeypatch.setenv("STREAMREC_NAMESPACE", "environment")
    monkeypatch.setenv("STREAMREC_PORT", "2")
    settings = load_settings(namespace="argument", port=None)
    assert (settings.namespace, settings.port, settings.host) == ("argument", 2, "file")


def test_an_empty_variable_is_not_set(monkeypatch):
    write("port = 1")
    monkeypatch.setenv("STREAMREC_PORT", "")
    assert load_settings().port == 1


def test_a_named_file_replaces_the_usual_one():
    write("port = 1\nwait = 2")
    write("port = 3", name="other.toml")
    settings = load_settings("other.toml")
    assert (settings.port, settings.wait) == (3, 30)


def test_a_file_saved_with_a_byte_order_mark_loads():
    write("port = 1\r\n", encoding="utf-8-sig")
    assert load_settings().port == 1


@pytest.mark.parametrize("text", [None, "port = ", "port = 1\nport = 2"])
def test_a_missing_or_broken_file_is_named(text):
    if text:
        write(text, name="mine.toml")
    with pytest.raises(SettingsError, match=r"mine\.toml"):
        load_settings("mine.toml")


@pytest.mark.parametrize("typed", ["-1,2.5", "[-1, 2.5]", "(-1,2.5)", " -1 , 2.5 "])
def test_a_scale_as_people_type_it(typed, monkeypatch):
    assert load_settings(scale=typed).scale == (-1, 2.5)
    monkeypatch.setenv("STREAMREC_SCALE", typed)
    assert load_settings().scale == (-1, 2.5)


@pytest.mark.parametrize(("typed", "size"), [("256MB", 256e6), ("2 GiB", 2**31), (1000, 1000)])
def test_memory_takes_units(typed, size):
    assert load_settings(memory=typed).memory == size


def test_blocked_plugins_are_a_list_in_the_environment_too(monkeypatch):
    monkeypatch.setenv("STREAMREC_BLOCKED_PLUGINS", "a, b")
    assert load_settings().blocked_plugins == ("a", "b")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scale", "5,1"),
        ("scale", "3,3"),
        ("scale", "1"),
        ("scale", "1,inf"),
        ("memory", "lots"),
        ("port", 70_000),
        ("namespace", "a/b"),
        ("api_key", ""),
        ("wait", -1),
    ],
)
def test_a_bad_value_names_its_setting_in_one_line(name, value):
    with pytest.raises(SettingsError, match=rf"\Ainvalid setting {name}.*\Z"):
        load_settings(**{name: value})


@pytest.mark.parametrize(
    ("text", "nearest"),
    [('redis-url = "x"', "redis_url"), ('[pipelines.mine]\nsimlarity = "x"', "similarity")],
)
def test_an_unknown_key_suggests_the_nearest(text, nearest):
    write(text)
    with pytest.raises(SettingsError, match=f"did you mean '{nearest}'"):
        load_settings()


def test_an_unknown_variable_suggests_the_nearest(monkeypatch):
    monkeypatch.setenv("STREAMREC_REDIS_URI", "x")
    with pytest.raises(SettingsError, match="did you mean 'STREAMREC_REDIS_URL'"):
        load_settings()


def test_one_selector_needs_no_list():
    write('[pipelines.a]\nselector = "all"\n[pipelines.b]\nselector = ["all", "top-k:k=3"]')
    pipelines = load_settings().pipelines
    assert pipelines["a"].selector == ("all",)
    assert pipelines["b"].selector == ("all", "top-k:k=3")


def test_secrets_show_in_no_text():
    settings = load_settings(redis_url="redis://:hunter2@localhost", api_key="hunter2")
    assert "hunter2" not in repr(settings) + settings.model_dump_json()
    with pytest.raises(SettingsError) as refused:
        load_settings(api_key=["hunter2"])
    assert "hunter2" not in str(refused.value)


def test_a_query_can_swap_every_part_of_a_pipeline():
    assert RECOMMEND.options.keys() >= {"pipeline", *PipelineSpec.model_fields}
