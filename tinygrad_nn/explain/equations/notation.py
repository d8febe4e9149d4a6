"""How text, LaTeX and MathML write the few shapes that formulas are made of."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from ..words import escaped, printable

_SUPERSCRIPTS = str.maketrans("0123456789−T", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ")


class Text:
    """Plain Unicode. The other notations override what they write differently."""

    stacks = False  # whether fractions and exponents leave the line, and so need no brackets
    gap = " "

    def name(self, name: str) -> str:
        return self.words(name)

    def words(self, words: str) -> str:
        return printable(words)

    def number(self, digits: str) -> str:
        return digits

    def sign(self, sign: str) -> str:
        """An operator with no space around it."""
        return sign

    def operator(self, sign: str) -> str:
        return f" {sign} "

    def row(self, *pieces: str) -> str:
        return "".join(pieces)

    def times(self, coefficient: str, factor: str) -> str:
        """Side by side where that is clear: ½ Σ x, but 2 · 3."""
        shown = re.sub(r"<[^>]*>|\\frac|\{", "", factor)
        joint = self.gap if self.stacks and not shown[:1].isdigit() else self.operator("·")
        return self.row(coefficient, joint, factor)

    def fence(self, inside: str, brackets: str = "()") -> str:
        return brackets[0] + inside + brackets[1]

    def fraction(self, above: str, below: str) -> str:
        return f"{above}/{below}" if (above + below).isdigit() else f"{above} / {below}"

    def derivative(self, above: str, below: str) -> str:
        return f"∂{above}/∂{below}"

    def power(self, base: str, exponent: str) -> str:
        if re.fullmatch(r"−?[0-9]+", exponent):
            return base + exponent.translate(_SUPERSCRIPTS)
        return f"{base}^{exponent}"

    def transposed(self, matrix: str) -> str:
        return matrix + "ᵀ"

    def root(self, inside: str) -> str:
        return f"√({inside})"

    def summation(self, over: str) -> str:
        return f"Σ[{over}] " if over else "Σ "

    def call(self, name: str, arguments: Sequence[str]) -> str:
        listed = [piece for argument in arguments for piece in (self.sign(", "), argument)]
        return self.row(self.name(name), self.fence(self.row(*listed[1:])))


_LATEX_SIGNS = {
    **{"−": "-", "·": r"\cdot ", "@": r"\cdot ", "⊙": r"\odot ", "⊗": r"\otimes ", "≠": r"\ne "},
    **{"≤": r"\le ", "≥": r"\ge ", "∧": r"\land ", "∨": r"\lor ", "⊕": r"\oplus ", "¬": r"\lnot "},
    **{"‖": r"\|", "∞": r"\infty ", "NaN": r"\mathrm{NaN}", "𝟏": r"\mathbf{1}", "⋮": r"\vdots "},
}
_LATEX_TEXT = {
    **{c: "\\" + c for c in "{}$_%&#"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_LETTER = re.compile(f"([A-Za-z{_GREEK}])(\u0302?)([0-9]*)")


def _letter(name: str) -> tuple[str, ...] | None:
    """(letter, hat, digits) if `name` is one letter such as ŷ or w1, which formulas slant."""
    found = _LETTER.fullmatch(unicodedata.normalize("NFD", name))
    return found.groups() if found else None


class Latex(Text):
    stacks, gap = True, r"\,"

    def name(self, name: str) -> str:
        if (found := _letter(name)) is None:
            return self.words(name)
        letter, hat, digits = found
        if letter in _GREEK:
            word = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
            letter = f"\\{word.lower() if letter.islower() else word.title()} "
        return (rf"\hat{{{letter}}}" if hat else letter) + (f"_{{{digits}}}" if digits else "")

    def words(self, words: str) -> str:
        # KaTeX refuses most accents that do not merge with their letter.
        merged = unicodedata.normalize("NFC", printable(words))
        spelled = re.sub("[\u0300-\u036f]", lambda accent: ascii(accent[0])[1:-1], merged)
        safe = "".join(_LATEX_TEXT.get(c, c) for c in spelled)
        apart = re.sub(r"([-`' ])(?=\1)", r"\1{}", safe)  # TeX would merge two into one
        return rf"\text{{{apart}}}"

    def number(self, digits: str) -> str:
        mantissa, _, exponent = digits.partition("e")
        if exponent:
            return rf"{mantissa}{{\times}}10^{{{int(exponent)}}}"
        return _LATEX_SIGNS.get(digits, digits)

    def sign(self, sign: str) -> str:
        return _LATEX_SIGNS.get(sign, sign)

    def operator(self, sign: str) -> str:
        return f" {self.sign(sign).strip()} "

    def fence(self, inside: str, brackets: str = "()") -> str:
        return rf"\left{self.sign(brackets[0])}{inside}\right{self.sign(brackets[1])}"

    def fraction(self, above: str, below: str) -> str:
        return rf"\frac{{{above}}}{{{below}}}"

    def derivative(self, above: str, below: str) -> str:
        return self.fraction(rf"\partial {above}", rf"\partial {below}")

    def power(self, base: str, exponent: str) -> str:
        return f"{{{base}}}^{{{exponent}}}"

    def transposed(self, matrix: str) -> str:
        return self.power(matrix, r"\top")

    def root(self, inside: str) -> str:
        return rf"\sqrt{{{inside}}}"

    def summation(self, over: str) -> str:
        return rf"\sum_{{{self.words(over)}}} " if over else r"\sum "


class MathML(Text):
    """Every method returns one element. Browsers render it with no script and no network."""

    stacks, gap = True, '<mspace width="0.17em"></mspace>'
    # Tall brackets and sums need a font made for mathematics; most systems have one of these.
    fonts = "'Cambria Math', 'STIX Two Math', 'Latin Modern Math', 'DejaVu Math TeX Gyre', math"

    def formula(self, content: str) -> str:
        return f'<math displaystyle="true">{content}</math>'

    def name(self, name: str) -> str:
        if (found := _letter(name)) is None:
            return self.words(name)
        letter, hat, digits = found
        if hat:  # one character, as a separate accent needs a mathematics font to sit well
            base = f'<mi style="font:italic 1.15em serif">{name.rstrip(digits)}</mi>'
        else:
            base = f"<mi>{letter}</mi>"
        return f"<msub>{base}<mn>{digits}</mn></msub>" if digits else base

    def words(self, words: str) -> str:
        # Not <mtext>, which counts as a space and takes the spacing from the operator beside it.
        return f'<mi mathvariant="normal">{escaped(words)}</mi>'

    def number(self, digits: str) -> str:
        mantissa, _, exponent = digits.partition("e")
        if exponent:
            raised = f"<mn>{int(exponent)}</mn>".replace("-", "−")
            return self.row(f"<mn>{mantissa}×</mn>", self.power("<mn>10</mn>", raised))
        return f"<mn>{digits}</mn>"

    def sign(self, sign: str) -> str:
        return f'<mo lspace="0" rspace="{"0.3em" * (sign == ", ") or 0}">{sign.strip()}</mo>'

    def operator(self, sign: str) -> str:
        return f'<mo lspace="0.22em" rspace="0.22em">{escaped(sign.replace("@", "·"))}</mo>'

    def row(self, *pieces: str) -> str:
        return f"<mrow>{''.join(pieces)}</mrow>"

    def fence(self, inside: str, brackets: str = "()") -> str:
        tall = "true" if "<mfrac>" in inside or "∑" in inside else "false"
        left, right = (f'<mo stretchy="{tall}" lspace="0" rspace="0">{b}</mo>' for b in brackets)
        return self.row(left, inside, right)

    def fraction(self, above: str, below: str) -> str:
        return f"<mfrac>{above}{below}</mfrac>"

    def derivative(self, above: str, below: str) -> str:
        return self.fraction(self.row("<mi>∂</mi>", above), self.row("<mi>∂</mi>", below))

    def power(self, base: str, exponent: str) -> str:
        return f"<msup>{base}{exponent}</msup>"

    def transposed(self, matrix: str) -> str:
        return self.power(matrix, self.words("T"))

    def root(self, inside: str) -> str:
        return f"<msqrt>{inside}</msqrt>"

    def summation(self, over: str) -> str:
        return f"<munder><mo>∑</mo>{self.words(over)}</munder>" if over else "<mo>∑</mo>"
