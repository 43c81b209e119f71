import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from vctool.config.loader import format_commented_yaml, load_config, parse_assignment
from vctool.config.schema import Config
from vctool.errors import UsageError


@given(
    st.integers(1, 256),
    st.floats(0, 2),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_printed_settings_round_trip_in_any_encoding(tmp_path_factory, mixtures, amount, flag, encoding, newline):
    config = load_config({"gmm": {"mixtures": mixtures, "trajectory": flag}, "conversion": {"postfilter": amount}})
    path = tmp_path_factory.getbasetemp() / "settings.yaml"
    path.write_text(format_commented_yaml(config), encoding=encoding, newline=newline)
    assert load_config(path) == config


@given(st.sampled_from(["seed", "gmm", "gmm.mixtures", "speakers.a", "backend", "x.y"]), st.text(max_size=12))
def test_any_assignment_is_valid_or_a_usage_error(key, value):
    try:
        config = load_config(parse_assignment(f"{key}={value}"))
    except UsageError as error:
        assert key.partition(".")[0] in str(error)
    else:
        assert load_config(msgspec.to_builtins(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gmm: {mixturs: 3}", "unknown setting gmm.mixturs; did you mean gmm.mixtures"),
        ("tracker: dio", "did you mean analysis.tracker"),
        ("analysis: {tracker: harvst}", "analysis.tracker.*did you mean harvest"),
        ("gmm: {mixtures: 0}", "gmm.mixtures.*>= 1"),
        ("conversion: {postfilter: .nan}", "conversion.postfilter"),
        ("profile: {f0_floor_hz: 300, f0_ceiling_hz: 100}", "must be under"),
        ("seed: 1\nseed: 2", "line 2.*duplicate"),
        ("- seed", "key: value"),
        ("seed: " + "[" * 5000, "limit"),
        ("a: &a [*a]", "limit"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_config_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"bad.yaml.*{message}"):
        load_config(tmp_path / "bad.yaml")


def test_exponents_are_numbers_and_empty_sections_are_defaults(tmp_path):
    (tmp_path / "a.yaml").write_text("gmm:\nconversion:\n  postfilter: 1e-3\n")
    config = load_config(tmp_path / "a.yaml")
    assert (config.conversion.postfilter, config.gmm) == (0.001, Config().gmm)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda path: path.name)
def test_presets_are_valid_and_start_with_a_comment(path):
    assert path.read_text().startswith("# ")
    assert load_config(path) != Config()
