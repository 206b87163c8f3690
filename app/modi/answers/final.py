"""Finds the final answer in a reply. Two replies agree when their final answers are equal strings.

A false match returns a wrong answer, and a miss only costs one more call. Repeats in the patterns are
bounded, so every step takes linear time.
"""

import json
import re
from collections import deque
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from modi.answers.normalize import MAX_FINAL_CHARS, normalize, qualified, without_markup

MAX_PHRASE_WORDS = 8
# Words that are another thing in code when they have a capital.
_TYPE_NAME = re.compile(
    "Int(eger)?|Long|Short|Float|Double|Number|Bool(ean)?|Char|Bytes?|Str(ing)?|Void|Null|Nil|Any|Self"
    "|List|Array|Dict|Map|Set|Tuple|Object|Type|Class|Enum|Error|Function|Symbol|Date(time)?|Exception|Promise"
    "|Vec|Optional|Inf|Print(f|ln)|(Make|Docker|Gem|Rake|Proc|Jenkins|Vagrant)file"
)
_SMALL_LETTERS = re.compile("[a-z](?:,[a-z])*")


class Stated(NamedTuple):
    """A final answer as the model wrote it."""

    text: str
    is_exact: bool = False  # it has one spelling already, or cannot safely be given another
    may_be_choice: bool = True


def is_short(text: str) -> bool:
    """Whether the text could be a name, a number or a formula, and not an explanation."""
    if len(text) > 120:
        return False
    num_words = sum(any(map(str.isalpha, word)) for word in text.split())
    # Scripts without spaces have one "word" a sentence, so their length is judged in bytes.
    num_bytes = max(map(len, text.encode(errors="replace").split()), default=0)
    return num_words <= MAX_PHRASE_WORDS and num_bytes <= 60


def final_answer(text: str, pattern: re.Pattern[str] | None = None) -> str | None:
    """The text's final answer, or None where it has none, as in most prose, a program or a refusal.

    `pattern` is tried first; its first group, or else its whole match, is the answer.
    """
    stated = stated_answer(text, pattern)
    if stated is None or is_non_answer(stated.text):
        return None
    # An escape in JSON can name half of a surrogate pair, which no reply could carry.
    return spelling(stated, is_strict=True).encode(errors="backslashreplace").decode() or None


def spelling(stated: Stated, is_strict: bool = False) -> str:
    if stated.is_exact:
        return stated.text
    if stated.may_be_choice and (choice := choice_in(stated.text)):
        return choice
    spelled = normalize(stated.text, is_strict)
    if _TYPE_NAME.fullmatch(spelled.title()) and spelled.title() in stated.text:
        return spelled.title()
    # The choice `B` is spelled `b`, so a small letter needs a spelling of its own.
    if _SMALL_LETTERS.fullmatch(spelled):
        return f"'{spelled}'"
    return spelled.lower() if len(spelled) == 1 and spelled.isascii() else spelled


# Multiple choice: the letters of options, as distinct from initials.

# Words that open a sentence and are nobody's surname.
SENTENCE_OPENERS = (
    r"(?:The|This|That|These|Those|There|They|It|Its|An?|I|We|You|He|She|All|None|Both|Neither|Only|Not?|Yes"
    r"|True|False|In|To|By|If|For|As|So|Here|Because|Since|However|Therefore|Thus|Let|Note|Explanation)\b(?!\.\s?\w)"
)

_LONE_LETTER = re.compile(r"(?:([A-Z])|\(([A-Za-z])\))\.?")
_LABEL = re.compile(r"(?:options?|choices?|letter|(?:la )?opción|la|вариант) (?=\(?[A-Z]\b)", re.IGNORECASE)
_LETTER = r"(?:\([A-Za-z]\)|\[[A-Z]\]|[A-Z]\)?(?![\w'’]))"
_AND = r"(?:,? (?:and|&|und|y|et|и) |[,、] ?|(?<=\)) ?(?=\([A-Z]))"
_LETTERS = re.compile(rf"\(?{_LETTER}(?:{_AND}{_LETTER}){{1,25}}\)?(?:\.?$|\. )")
_FIRST = re.compile(
    r"""(?: \((?P<a>[A-Z])\)(?![(^]|\ ?[+*/=]) | \((?P<b>[a-z])\)(?=[.,:]|$|\ [\w$]) | \[(?P<c>[A-Z])\](?!\S)
          | (?P<d>[A-Z])(?: \.?$ | [.):]\s | \)$ | \ is\ (?:the\ )?(?:correct|right|best)\b
                          | ,?\ (?:because|since)\  | ,\ (?:which|as|the|i\.e\.)\W )
          | (?P<e>[A-J])\ (?!\W+(?:posi|nega)tive\W*$)(?:\(|[-–—]\ [^\W\d]{4}) )""",
    re.VERBOSE | re.MULTILINE,
)
_MARKER = re.compile(
    r"(?:[,;.]| and| or| as well as|\n)\s?(?:\(([A-Za-z])\)|([A-Z])(?:[):] |\. |\.?$))", re.MULTILINE
)
_SURNAME = rf"(?!{SENTENCE_OPENERS})[^\W\d_a-z][\w'’-]*"
_INITIAL = re.compile(rf"[A-Z]\. (?:{_SURNAME}|[a-z]+\.?$)")
_NAME = re.compile(
    rf"[A-Z]\. (?:[A-Z]\.|(?:{_SURNAME}(?: (?:{_SURNAME}|van|von|de|and)){{0,4}}|[a-z]+)"
    r"(?:[.,;!]|$| \(| (?:who|was|wrote|because|since|as)\b))",
    re.MULTILINE,
)


def choice_in(text: str) -> str | None:
    """The option chosen: `b` for `B) Paris`, `b,d` for `B and D`; None for `C. Dickens`, a name."""
    text = text.strip()
    if lone := _LONE_LETTER.fullmatch(text):  # the commonest choice, which needs none of the rest
        return (lone[1] or lone[2]).lower()
    if text[:1].isdigit():
        return None
    # In `**C**. Dickens` the markup sets the letter apart.
    is_initial = _NAME.match(text.replace("**", "")) and not re.match(r"\*\*\w\.?\*\*", text)
    text = without_markup(text).replace("（", "(").replace("）", ")").strip("`「」 ")
    if label := _LABEL.match(text):
        text = text[label.end() :]
    if letters := _LETTERS.match(text):
        return ",".join(re.findall(r"\b[A-Z]\b|(?<=\()[a-z](?=\))", letters[0])).lower()
    if is_initial or not (first := _FIRST.match(text)):
        return None
    letter = first[first.lastgroup or 0]
    return None if _has_more_letters(text[first.end(first.lastgroup or 0) :], letter) else letter.lower()


def _has_more_letters(rest: str, letter: str) -> bool:
    """Whether the answer has further parts, as in `(A) Rome and (C) Paris` or `(a) 5, (b) 7`."""
    sentence = re.split(r"\. (?![A-Z]\. )| because | since |\b[Bb]oth ", rest, maxsplit=1)[0]
    others = (marker[1] or marker[2] for marker in _MARKER.finditer(sentence) if marker[0][0] != ".")
    return any(other != letter and other.isupper() == letter.isupper() and other != "I" for other in others)


# The forms in which an answer is stated.

_TAG = re.compile(r"<answer>([^<]{1,400})</answer>", re.IGNORECASE)
_LETTER_THEN_REASONS = re.compile(rf"[*(]{{0,3}}([A-J])[*).]{{0,4}} ?\n\n\W{{0,2}}{SENTENCE_OPENERS}[ :]")


def stated_answer(text: str, pattern: re.Pattern[str] | None = None) -> Stated | None:
    text = text.strip()
    if pattern and (match := _last(pattern, text)):
        return Stated((match[1] if pattern.groups else None) or match[0])
    if text.startswith(("{", "[", "```")) and (whole := _whole_json(text)):
        return whole if whole.text else None
    if _mentions(text, _CUES):
        prose = without_code(text)
        if stated := _answer_field(prose) or _boxed(prose) or _tagged(prose) or _phrased(prose):
            return stated
    bare = _bare(text)
    return bare if bare and without_code(text) == text else None


def _mentions(text: str, words: Iterable[str]) -> bool:
    """A search that is far quicker than the patterns that it guards."""
    return any(map(text.lower().__contains__, words))


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    matches = deque(pattern.finditer(text), maxlen=1)
    return matches[0] if matches else None


def _tagged(text: str) -> Stated | None:
    match = _last(_TAG, text)
    return Stated(match[1].strip()) if match else None


def _bare(text: str) -> Stated | None:
    if letter := _LETTER_THEN_REASONS.match(text):
        return Stated(letter[1])
    if "\n" in text or not 0 < len(text) <= MAX_FINAL_CHARS:
        return None
    if _INITIAL.match(text):
        return Stated(text, may_be_choice=False) if is_short(text) else None
    return Stated(text) if is_short(text) or choice_in(text) else None


# JSON.

_ANSWER_KEYS = ("final_answer", "final answer", "finalanswer", "answer")
_FIELD = re.compile(r"""["'](?:final[_ ]?)?answer["']\s{0,20}:\s{0,20}(?=\S)""", re.IGNORECASE)
_FENCE = re.compile(r"``` ?\w{0,12}")
_LITERAL = re.compile(r"""["'\[({$\\\d.+-]|(?:True|False|None)\b|[A-Z]\b""")


def _whole_json(text: str) -> Stated | None:
    """The answer field of a text that is one JSON value, or else that value with its keys sorted.

    The answer is empty where the field is null, or holds an essay.
    """
    if fence := _FENCE.match(text):
        text = text[fence.end() :].removesuffix("```").strip()
    if not text.startswith(("{", "[")):
        return None
    try:
        value = json.loads(text, strict=False, parse_float=_plain_number)
        fields = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
        for key in _ANSWER_KEYS:
            if key in fields:
                answer = _as_text(fields[key]) or "''"
                if isinstance(unit := fields.get("unit") or fields.get("units"), str):
                    answer = f"{answer} {unit}"
                return Stated("" if fields[key] is None or len(answer) > MAX_FINAL_CHARS else answer)
        return Stated(_as_text(value), is_exact=True)
    except (ValueError, RecursionError, ArithmeticError):
        return None


def _answer_field(text: str) -> Stated | None:
    """An answer field in JSON that is broken or stands among other text."""
    if not (last := _last(_FIELD, text)):
        return None
    rest = text[last.end() : last.end() + MAX_FINAL_CHARS]
    line = rest.partition("\n")[0].rstrip(", ")
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(rest)
        # In `"answer": 3/4` the decoder stops early.
        if rest[end:].lstrip(" ")[:1] in ("", "}", "`", "\n", "\r") or re.match(r""",\s*["'}]""", rest[end:]):
            return None if value is None else Stated(_as_text(value) or "''")
    except ValueError:
        pass
    if line.count("}") > line.count("{"):
        line = line[: line.rindex("}")].rstrip()
    return Stated(line) if _LITERAL.match(line) else None


def _plain_number(digits: str) -> float | int | str:
    number = float(digits)
    if Decimal(repr(number)) != Decimal(digits):  # it has more digits than a float holds
        return digits
    return int(number) if number.is_integer() else number


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


# LaTeX boxes.

_MAX_BOXES = 16
_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,3}\{")
_STARTS_AFRESH = re.compile(
    r"\b(?:final answers?|wait|actually|correction|mistake|wrong|incorrect|instead|recheck)\b", re.IGNORECASE
)


def _boxed(text: str) -> Stated | None:
    """What the boxes hold. Several are the parts of one answer."""
    parts: list[str] = []
    end = 0
    for box in deque(_BOX.finditer(text), maxlen=_MAX_BOXES):
        if box.start() < end:
            continue
        if parts and _STARTS_AFRESH.search(text, end, box.start()):
            parts = []
        if (content := _braced(text[box.end() : box.end() + MAX_FINAL_CHARS])) is None:
            return None
        end = box.end() + len(content) + 1
        if content.strip():
            before = text[max(0, box.start() - 30) : box.start()]
            parts.append(qualified(content.strip(), before, text[end : end + 80]))
    if len({part.split()[0] for part in parts}) == 1 and all(parts[-1] in part for part in parts):
        parts = parts[-1:]  # said twice
    if not 0 < len(answer := ", ".join(parts)) <= MAX_FINAL_CHARS:
        return None
    later = _phrased(text[end:])  # a model may box a value and then name its letter, or correct itself
    return later if later and (later.text[0].isdigit() or choice_in(later.text)) else Stated(answer)


def _braced(text: str) -> str | None:
    depth = 1
    for position, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:position]
    return None


# Phrases such as "the answer is".

# Marks that touch the answer may belong to it, as in `**kwargs`, `__init__` and `...rest`.
_FILLER = r"(?:(?<!\s)[*_]{1,3}+(?!\S)|\s|(?:…|\.\.\.)(?![a-z])){0,20}+(?=\S)"
_ENGLISH = re.compile(
    r"(?=[abc])\b(?:answers?|(?:correct|best|closest) (?:option|choice)s?)(?: to (?:the|this|your) \w{1,12})?"
    r"(?:,? (?:is|are|would be|must be|should be)\b[*_]{0,2} ?:?"
    rf"|(?:(?<=final answer)|(?<=correct answer)|(?-i:(?<=Answer)|(?<=ANSWER)))[*_]{{0,2}} ?:){_FILLER}"
    rf"|^[#* ]{{0,8}}final answer[* ]{{0,3}}(?=\n){_FILLER}"
    r"|^answer: ?|^#### (?=[-$]?\d[\d,.]{0,30}$)",
    re.IGNORECASE | re.MULTILINE,
)
# German, Spanish, French, Portuguese, Italian and Russian, which all write a decimal comma.
_EUROPEAN_WORDS = ("antwort", "ergebnis", "respuesta", "réponse", "resposta", "risposta", "ответ")
_EUROPEAN = re.compile(
    rf"\b(?:end)?(?:{'|'.join(_EUROPEAN_WORDS)})(?: (?:finale?|correc?t[ae]|corretta))?"
    rf"(?: (?:ist|lautet|es|est|é|è)\b[*_]{{0,2}}\s?:?|[*_]{{0,2}}\s?:| [—–-] (?:это )?){_FILLER}",
    re.IGNORECASE,
)
_EAST_ASIAN = re.compile(
    rf"(?:答案(?:是|为|為|[:：])|(?:答え|正解|回答|解答)(?:は、?|[:：])|정답은)[:：]?{_FILLER}"
)
# Every form of answer but a bare one has one of these.
_CUES = ("answer", "option", "choice", "####", "\\boxed", "\\fbox", *_EUROPEAN_WORDS, "答", "正解", "정답")

_WEIGHS_OPTIONS = re.compile(r"\boptions?\b|\bchoices\b|\([A-J]\)|^\W{0,4}B[.)] ", re.MULTILINE)
_DOUBTED = re.compile(r"(?:\bwrong|\bincorrect|(?:\bif|\bwhether|(?:n't|not) think(?: that)?) the) $", re.I)
_BOLD_END = re.compile(r"(?<![\s/(])\*\*(?![\w(/])")
_NUMBERED = re.compile(r"[\s*#]*(?:Q(?:uestion)? ?)?\d{1,2}[.):][\s*]*")
_DECIMAL_COMMA = re.compile(r"(?<![\d,(\[])(\d+),(\d+)(?![\d,])")
_THOUSANDS_OR_DECIMAL = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,]?\d)")


def _phrased(text: str) -> Stated | None:
    """What follows the last phrase that names something short."""
    if answer := _after(_ENGLISH, text) or (not text.isascii() and _after(_EAST_ASIAN, text)):
        return Stated(answer)
    if not _mentions(text, _EUROPEAN_WORDS) or not (answer := _after(_EUROPEAN, text)):
        return None
    if _THOUSANDS_OR_DECIMAL.search(answer):  # models write `1.250` and `1,250` in both senses
        return Stated(answer.strip(".* "), is_exact=True)
    return Stated(_DECIMAL_COMMA.sub(r"\1.\2", answer))


def _after(phrase: re.Pattern[str], text: str) -> str | None:
    matches = deque(phrase.finditer(text), maxlen=4)
    leads = [text[max(0, match.start() - 30) : match.start()].rpartition("\n")[2] for match in matches]
    if sum(bool(_NUMBERED.fullmatch(lead)) for lead in leads) > 1:
        return None  # it answers several questions
    for match, lead in zip(reversed(matches), reversed(leads), strict=True):
        if _DOUBTED.search(lead):
            continue
        rest = text[match.end() : match.end() + MAX_FINAL_CHARS]
        if text[max(0, match.end() - 200) : match.end()].rpartition("\n")[2].count("**") % 2:
            rest = _BOLD_END.sub("", rest, count=1)  # of the bold in which the phrase stands
        if (letter := re.match(r"(?:\*\*)?[A-Z](?=\. \w\w)", rest)) and _WEIGHS_OPTIONS.search(text):
            rest = f"{letter[0]}){rest[letter.end() + 1 :]}"  # among options, `B. Paris` is no name
        if answer := _opening_answer(rest, is_on_new_line="\n" in match[0]):
            return answer
    return None


# Where an answer ends and its explanation begins. Stopping early makes different answers equal.

_TITLES = "Dr Mr Mrs Ms St Mt Prof Gen Sen Rev vs [A-ZА-Я]"
_NOT_A_TITLE = "".join(rf"(?<!\b{title})" for title in _TITLES.split())
# A full stop ends the answer only if a sentence follows it, which it does not in `Jan. 5` or `4. Juni`.
_SENTENCE_END = re.compile(
    rf"(?:{_NOT_A_TITLE}(?<![ .])\.|(?<=[!?]))[*_]{{0,2}} +(?=[A-ZА-ЯÀ-Ý][\w']*,? [a-zа-яà-ÿ\d$])"
    rf"|(?:(?<![ .])\.|(?<=[!?]))[*_]{{0,2}} +(?={SENTENCE_OPENERS})|。|です|である|입니다"
    r"|,? (?:because|since(?! \d{4}\b)|weil|porque|parce que|потому что) "
    r"|, (?:which|as|da|denn|car|ya que|так как) "
    r"| (?:as|[-–—]) (?:it|this|that|they|there|we|shown|explained|calculated)\b"
)
_DISPLAY = r"\\\[(.+?)\\\]|\$\$(.+?)\$\$|```\w*\n(.+?)```"
_DISPLAYS = re.compile(rf"(?>{_DISPLAY})(?:[\s,]*(?:and|or)?\s*(?>{_DISPLAY}))*", re.DOTALL)
_DELIMITER = re.compile(r"\\[\[\]]|\$\$|```\w*")
_BULLET = re.compile(r"^ *(?:[-*•]|\d{1,2}[.)]) +", re.MULTILINE)
_PARAGRAPH_END = re.compile(
    r"\n\s*\n(?! *(?:[-*•]|\d{1,2}[.)]) )|\n\W{0,2}(?:Explanation|Reason|Note|Because)"
)
_GOES_ON = re.compile(r".*(?:[,(\[{=+]|^\$) *\n|.*\n(?:or|and) |\(?[A-Y][.)] .*\n\(?[B-Z][.)] ")
_LEADS_ON = re.compile(
    r"(?:as follows|below|(?:in)?correct|right|wrong|the(?: following| answer)?)\W*$|.*:\W*$", re.I
)


def _opening_answer(text: str, is_on_new_line: bool) -> str | None:
    """The short answer that the text opens with."""
    if displays := _DISPLAYS.match(text):
        return "; ".join(filter(None, map(str.strip, _DELIMITER.split(displays[0]))))
    is_block = is_on_new_line or _GOES_ON.match(text)
    lines = (_PARAGRAPH_END.split(text, maxsplit=1)[0] if is_block else text.partition("\n")[0]).strip()
    if choice_in(lines):
        return lines
    if is_block:  # the items of a list are all part of the answer
        joint = ", " if _BULLET.match(lines) or re.match(r"\(?[A-Z][.)] ", lines) else " "
        lines = joint.join(filter(None, map(str.strip, _BULLET.sub("", lines).splitlines())))
    answer = _SENTENCE_END.split(lines, maxsplit=1)[0]
    if answer.startswith("**") and answer.count("**") == 1 < lines.count("**"):
        answer += "**"  # the bold closed after the full stop
    if is_non_answer(answer):
        return answer  # it withdraws whatever was said before
    return answer if is_short(answer) and not _LEADS_ON.match(answer) else None


# Programs are set aside, since what their strings and comments say is not the model's answer.

_FENCED = re.compile(r"^ {0,8}(```|~~~) ?([\w+#-]{0,20})[^\n`]{0,80}\n(.*?)(?:\1|\Z)", re.M | re.S)
_NOT_PROGRAMS = {"", "json", "text", "txt", "plaintext", "markdown", "md", "latex", "tex", "math", "output"}
_STATEMENT = re.compile(
    r"""^[ \t]{0,40}(?:
        (?:(?:async|export|pub|public|private|static|void|int)\ ){0,4}(?:def|fn|func|function)\ ?\w{0,80}\(
      | (?:public|private|static|void|int)\ [\w<>\[\] ]{1,80}\(
      | class\ \w{1,80}\ ?[:({] | import\ [\w{*"(] | from\ [\w.]{1,80}\ import\ | package\ \w
      | \#include | \#!/
      | (?:(?:const|let|var)\ \w{1,80}\ ?[=:] | return\b | (?:if|for|while)\ ?\(.{1,200}\{$ | lambda\ )
      | (?:echo|puts|printf|curl)\ ["'-] | (?:SELECT|INSERT|UPDATE)\ .{0,200}["']
      | [\w.\[\]"']{1,80}\ ?:?=\ ?(?:[{"']|\[\{|lambda\b|\([\w, ]{0,80}\)\ ?=>|[\w.]{1,80}\([{"'])
      | [a-z][\w.!]{1,80}(?:\(\w{0,20}\)\.\w{1,40}|\([\w.]{1,40}){0,3}\(f?[{"']
    ).*(?:\n[ \t].*)*\n?  # it goes on through the lines that are indented under it""",
    re.VERBOSE | re.MULTILINE,
)


def without_code(text: str) -> str:
    """The text less its programs. It is empty if all of it is one."""
    if "```" in text or "~~~" in text:
        text = _FENCED.sub(lambda block: "" if _is_program(block[3], block[2]) else block[0], text)
    if text.lstrip().startswith("{"):
        return text
    return "" if _is_program(text, "") else _STATEMENT.sub("", text)


def _is_program(text: str, language: str) -> bool:
    if text.lstrip().startswith("{"):  # models put their JSON in fences of any language
        return False
    if language.lower() not in _NOT_PROGRAMS:
        return True
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith(("#", "//"))]
    # A program opens with a statement and, unlike working that leads to an answer, does not end in prose.
    return bool(lines and _STATEMENT.match(lines[0]) and not lines[-1][0].isupper())


# Refusals and blanks. Two models that both say "I don't know" have not confirmed each other.

_REFUSAL = re.compile(
    r"""(?:(?:sorry|unfortunately|honestly|well|hmm+|no),?\s
      | (?:i\ am|i'm)\ (?:sorry|afraid),?\ (?:but\ )?){0,2}
    (?: i\ (?:really\ |simply\ )?(?:do\ not|don't|dont)\ (?:know|have|understand|recall|remember)
            (?:\W*$|[.,]|\ (?:the|that|this|enough|any|an?
                |your?\ (?:question|request)|access|what\ you)\b)
      | i\ (?:cannot|can\ not|can't|won't|will\ not|couldn't|could\ not|must\ decline|refuse)(?:\ to)?
            (?:\W*$|\ (?:answer|assist|provide|determine|comply|fulfill?|say|tell|find|solve
                |verify|share|discuss|create|generate|give|write
                |be\ sure|do\ (?:that|this|it)|help(?:\W*$|\ (?:with|you))))
      | (?:i\ am|i'm)\ (?:not\ (?:sure|certain|able|aware|familiar|allowed)|unsure|unable|uncertain)
      | i\ (?:have\ no\ (?:idea|information|way|clue)|need\ more|apologi[sz]e)
      | (?:i\ am|i'm)\ sorry | as\ an\ ai\b | sorry[,.] | (?:don't|do\ not)\ know\W*$
      | (?:could|can)\ you\ (?:please\ )?(?:clarify|rephrase|provide|specify) | what\ do\ you\ mean
      | please\ (?:provide|clarify|specify|rephrase)
      | ich\ weiß\ (?:es\ |das\ )?nicht | keine\ ahnung | (?:es\ )?tut\ mir\ leid | das\ (?:weiß|kann)\ ich
      | no\ (?:lo\ )?sé\b | lo\ siento | no\ puedo | je\ ne\ (?:sais|peux)\ pas | (?:je\ suis\ )?désolé
      | não\ sei | non\ lo\ so | (?:я\ )?не\ (?:знаю|могу) | извините
      | (?:私には)?(?:わ|分)かりません | 知りません | 申し訳 | 我?不知道 | 抱歉 | 对不起 | 모르겠 )""",
    re.IGNORECASE | re.VERBOSE,
)
_UNDECIDED = re.compile(
    r"""(?:(?:it|this|that|the\ answer|there)(?:\ is|'s)?\ )?
    (?: (?:unknown|unclear|unsure|uncertain|undetermined|n/a|idk|tbd|no\ (?:idea|answer|clue)|depends)\W*$
      | (?:can(?:not|'t|\ not)|could\ not|unable\ to|(?:im|not\ )possible\ to)\ (?:be\ )?(?:\w+ly\ )?
            (?:determine|answer|calculate|compute|say|tell|know)
      | (?:not\ enough|insufficient|no)\ (?:information|data|context)
      | not\ (?:sure|known|listed|among|provided|available|given|specified
              |(?:in|one\ of)\ the|\(?[A-J]\)?\W*$)
      | (?:_+|\.{3,}|…|\?+|<[\w\ ]*answer[\w\ ]*>|your\ answer(?:\ here)?)\W*$ )""",
    re.IGNORECASE | re.VERBOSE,
)


def is_non_answer(answer: str) -> bool:
    opening = answer[:200].replace("’", "'").lstrip("*\"'( ")
    return bool(_REFUSAL.match(opening) or _UNDECIDED.match(opening))
