import random
import re
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from frontend.corpus import SOURCES, pieces
from pygments.token import Comment, Error, Keyword, Name, Number, Operator

from dslc.errors import CompileError
from dslc.syntax import wrapping
from dslc.syntax.formatter import format_source
from dslc.syntax.lexer import KLexer
from dslc.syntax.parser import parse
from dslc.syntax.source import Source

UNTIDY = """

fn twice( v )=2*v;fn one(v)=(v,)
# Scales.
kernel k [ E=bf16, ] (x:E[...,N],eps:f32=1e-6,)->(y:E[...,N])
{

  require N>0,"it's #1" ; h:f32[N]=-inf


  forall ...,i in 0 ..= N-1, {   # all
    if not(i<1.)and i{y[...,i]=cumsum(x . fill(- 1) [...,i],along = i)**-2}
    else{ h [i]max = 1 }
    # last
  }
  h[i] = (a_rather_long_name[i] - 1) * another_rather_long_name[i] + yet_another_long_name[i] * 2 - one_more[i]
  h[i] = sqrt(mean((a_rather_long_name[i, j] - another_rather_long_name[i, j]) ** 2 for j in 0..N if j != i))
  h[i] = max(1, # one
  2)
}"""

TIDY = """\
fn twice(v) = 2 * v

fn one(v) = (v,)

# Scales.
kernel k[E = bf16](x: E[..., N], eps: f32 = 1e-6) -> (y: E[..., N]) {
    require N > 0, "it's #1"
    h: f32[N] = -inf

    forall ..., i in 0..=N - 1 {  # all
        if not (i < 1.) and i {
            y[..., i] = cumsum(x.fill(-1)[..., i], along=i) ** -2
        } else {
            h[i] max= 1
        }
        # last
    }
    h[i] = (
        (a_rather_long_name[i] - 1) * another_rather_long_name[i]
        + yet_another_long_name[i] * 2
        - one_more[i]
    )
    h[i] = sqrt(mean(
        (a_rather_long_name[i, j] - another_rather_long_name[i, j]) ** 2
        for j in 0..N if j != i
    ))
    h[i] = max(
        1,  # one
        2
    )
}
"""


def test_layout():
    assert format_source(UNTIDY, "k.k") == TIDY


LONG_LINES = """\
fn blend(v) {
    (
        f32(a_rather_long_function(v)) * another_rather_long_function(v)
        + yet_another_rather_long_function(v)
    )
}

kernel k(x: f32[N]) -> (y: f32[N]) {
    require (
        min(A_RATHER_LONG_SIZE, N) % 4 == 0
        and max(ANOTHER_RATHER_LONG_SIZE, N) % 8 == 0
        and YET_ANOTHER_LONG_SIZE > 0
    ), "whole vectors"
    if (
        i64(a_rather_long_name[i]) >= 0
        and i64(another_rather_long_name[i] + 1) < N
        and yet_another_long_name[i]
    ) {
        y[i64(a_rather_long_name[i] + 1), i64(another_rather_long_name[i]), yet_another[i]] += (
            x[i] * 2
        )
    } else if (
        i64(a_rather_long_name[i]) < 0
        or i64(another_rather_long_name[i] + 1) >= N
        or yet_another_long_name[i]
    ) {
        y[i] = 0
    }
}
"""


def test_a_long_line_breaks_at_its_operators_and_not_inside_a_cast():
    def joined(found):
        return " ".join(found[1].split())

    source = re.sub(r"\(\n(.*?)\n *\)", joined, LONG_LINES, flags=re.DOTALL)
    assert format_source(source, "k.k") == LONG_LINES
    assert parse(Source(source, "k.k")) == parse(Source(LONG_LINES, "k.k"))


@pytest.mark.parametrize(
    "source", ["", "# Only a comment.\n", "fn f(v) = sum(v for i in 1. .. .5)\n", TIDY, LONG_LINES]
)
def test_left_as_it_is(source):
    assert format_source(source, "k.k") == source


def test_a_syntax_error_is_reported():
    with pytest.raises(CompileError, match=r"k\.k:1:"):
        format_source("kernel k({}", "k.k")


def disarranged(source, rng, comments):
    """The same tokens with other spaces and free newlines, and numbered comments at the ends of some lines."""
    text, depth = "", 0
    for count, piece in enumerate(pieces(source)):
        is_free = depth > 0 or piece in ("{", "else")
        if piece == "\n" and depth > 0:
            continue
        if (is_free or piece == "\n") and rng.random() < 0.1:
            text += rng.choice([f" # {count}", f"\n#{count}", f"# {count}\n# {count}b"]) * comments
            text += "\n" * (is_free or comments)
        text += rng.choice([" ", "  ", "\t"]) + piece
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
    return text


@pytest.mark.parametrize("seed", range(60))
def test_stable_and_keeps_meaning_and_comments(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(wrapping, "WIDTH", rng.choice([10, 40, 100]))
    source = disarranged(rng.choice(SOURCES), rng, comments=True)
    formatted = format_source(source, "k.k")
    assert parse(Source(formatted, "k.k")) == parse(Source(source, "k.k"))
    assert re.findall("#.*", formatted) == re.findall("#.*", source)
    assert format_source(formatted, "k.k") == formatted


@pytest.mark.parametrize("seed", range(15))
def test_one_layout(seed):
    rng = random.Random(seed)
    source = rng.choice(SOURCES)
    first, second = (format_source(disarranged(source, rng, comments=False), "k.k") for _ in range(2))
    assert first == second


def test_the_lexer_knows_every_token():
    for source in {*SOURCES, TIDY}:
        tokens = list(KLexer().get_tokens(source))
        assert "".join(text for _, text in tokens) == source
        assert Error not in dict(tokens)


def test_colours():
    tokens = [token for token in KLexer().get_tokens("forall format in 0..1. f16 exp( # if") if token[1].strip()]
    kinds = [Keyword, Name, Operator.Word, Number.Integer, Operator, Number.Float, Keyword.Type, Name.Function]
    assert [kind for kind, text in tokens if text != "("] == [*kinds, Comment.Single]


def test_the_entry_point_names_the_lexer():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (target,) = project["entry-points"]["pygments.lexers"].values()
    assert EntryPoint("dslc", target, "pygments.lexers").load() is KLexer
