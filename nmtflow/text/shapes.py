"""The patterns of spans that are known by their shape. They are verbose: spaces and comments in them do not count.

Possessive repeats (`++`, `*+`) and bounded ones keep the search linear in the length of a line.
"""

from nmtflow.text.characters import UNSPACED_LETTERS
from nmtflow.text.marks import ALL_MARKS
from nmtflow.text.spans import ANY_KEY

_W = rf"[\w--{UNSPACED_LETTERS}]"  # a span ends where Chinese text goes on, though no space says so

_ATTRIBUTES = r"""(?:\s++[\w:.@-]++(?:\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s<>"']+?(?=\s|/?>)))?+)*+\s*+"""
_TAG_NAME = r"(?:[A-Za-z][\w:.-]*+|\d{1,3})"
_BLOCK_TAGS = (
    "html|head|body|title|meta|main|header|footer|nav|section|article|aside|div|p|h[1-6]|hr|blockquote|"
    "[uod]l|li|d[td]|table|caption|t(?:head|body|foot|[rdh])|figure|figcaption|form|details|summary"
)
_FRAME = rf"""
      ^[\ \t]*+(?:(?:\#{{1,6}}|[-*+•·‣◦–—>]|\d{{1,3}}[.)]|\(?[a-z]\)|\(\d{{1,3}}\)|\[[\ xX]\])[\ \t]++)++
    | (?<!\S)\|(?!\S)                                                       # between a table's cells
    | <(?P<verbatim>script|style|pre)\b[^<>]*+>(?s:(?!<(?P=verbatim)).)*?</(?P=verbatim)>
    | </?(?i:{_BLOCK_TAGS}){_ATTRIBUTES}/?> | <[?!][A-Za-z][^<>]*+>
    | \{{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,[^{{}}]*+\{{  # the branches of an ICU message
    | \}}\s*+(?:=\d++|zero|one|two|few|many|other|male|female)\s*+\{{ | \}}\s*+\}}
"""
_CODE = r"""
      (?::[\w:-]{1,30}:)?(?<!`)(?P<ticks>`++)[^`\n]{1,1000}+(?P=ticks)_{0,2}
    | <(?P<literal>code|kbd|samp|tt)\b[^<>]*+>[^<]*+</(?P=literal)>
"""
_ADDRESS = rf"""
      <(?:[a-z]++://|[\w.+-]++@)[^\s<>]++>
    | (?<![A-Za-z\d+])(?:[A-Za-z][A-Za-z\d+]*+://|(?i:www)\.|mailto:)
      (?: [^\s<>"“”«»`()\[\]\u3000-\u303f\uff00-\uffef{UNSPACED_LETTERS}\p{{Extended_Pictographic}}]
        | (?<=[/=_]){UNSPACED_LETTERS}++ | \([^\s()]*+\) | \[[^\s\[\]]*+\](?!\() )+
      (?<![.,;:!?'’*…])
    | (?<![{_W}.+\-])[{_W}.+\-]++@[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)++
"""
_PICTURE = r"""(?:
      \p{Regional_Indicator}{2} | [\d\#*]\ufe0f?\u20e3
    | \p{Extended_Pictographic}[\ufe0e\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*+
)"""
_SYMBOL = rf"""
      <(?i:w?br){_ATTRIBUTES}/?> | <!--(?s:(?!<!--).)*?--> | \\[nt]
    | &(?:[A-Za-z][A-Za-z\d]{{1,30}}|\#\d{{1,7}}|\#[xX][\da-fA-F]{{1,6}});
    | {_PICTURE}(?:\u200d?{_PICTURE})*+
    | [{ALL_MARKS}{ANY_KEY}]++                                              # the user's text, though it looks like ours
"""
_ELEMENT = rf"<{_TAG_NAME}{_ATTRIBUTES}/> | <(?i:img|input){_ATTRIBUTES}> | !\[[^\[\]\n]*+\]\([^()\n]*+\)"
_OPEN = rf"""
      <(?P<name>{_TAG_NAME}){_ATTRIBUTES}>
    | \[(?P<name>[biu]|url|color)(?:=[^\[\]\s]++)?\](?!\()
    | \[(?=[^\[\]\n]{{1,300}}+\]\()                                         # a Markdown link
    | (?<![\w*~])(?P<name>\*{{1,3}}+|~~|_)(?=\S)(?=[^*_~\n]{{1,300}}+(?<!\s)(?P=name)(?!\w))
"""
_CLOSE = rf"""
      </(?P<name>{_TAG_NAME})\s*+>
    | \[/(?P<name>[biu]|url|color)\]
    | \]\((?:[^()\n]|\([^()\n]*+\))*+\)
    | (?<=[^\s*_~])(?P<name>\*{{1,3}}+|~~|_)(?!\w)(?<=(?<!\w)(?P=name)[^*_~\n]{{1,300}}(?P=name))
"""
_ENDINGS = (  # of domains and files that are written without a scheme or a folder
    "com|org|net|edu|gov|int|info|biz|io|dev|app|eu|uk|fr|ch|ca|cn|jp|ru|nl|pl|br|de|it|es|"
    "txt|md|rst|pdf|docx?|xlsx?|pptx?|od[tsp]|[ct]sv|json|ya?ml|toml|xml|html?|css|ini|cfg|conf|log|lock|pot?|mo|"
    "py|jsx?|tsx?|sh|rb|rs|java|php|[ch]|[ch]pp|cc|exe|dll|bat|zip|tar|gz|xz|png|jpe?g|gif|svg|mp[34]|wav"
)
_FILE = rf"(?:\.{{0,2}}[{_W}~+@\-]++(?:\.[{_W}~+@\-]++)*+|\.\.(?=[/\\]))"
_PATH = rf"""
      (?<![{_W}/\\.:<~%$}})\-])
      (?: (?:~|\.{{1,2}})?/{_FILE}(?:/{_FILE})*+/?
        | (?:[A-Za-z]:|\\)\\(?:{_FILE}(?:\ [\w()]++){{0,2}}\\)*+{_FILE}?
        | (?:[{_W}\-]++[./])+(?<=\.)(?:{_ENDINGS})(?:\.[a-z]{{2}})?(?!{_W})(?:/{_FILE})*+
        | (?<![^\s("'])\*?\.(?:{_ENDINGS}|git\w*+)(?!{_W})(?:/{_FILE})*+ )
"""
_PRINTF = r"""
    %(?:\d++\$|\([\w.-]++\))?  [-+\#0'q]{0,4}  (?:\d++|\*(?:\d++\$)?)?  (?:\.(?:\d++|\*(?:\d++\$)?))?
    (?:hh|ll|[hlLjztw](?=[diouxXeEfgGcsn]))?  (?:[A-Za-z@]|<PRI\w++>)
"""
_ONE_PLACEHOLDER = rf"""(?:
      %[A-Z][A-Z_\d]{{2,}}+%? | %[a-z_]{{3,}}+%(?![%\w(])                   # %PRODUCT, %path%
    | (?<!\d(?=%[A-Za-z]{{3}}|%of|%-)) {_PRINTF}                            # but not 50%off
    | %L?\d{{1,2}} | %%                                                     # Qt's %1
    | \{{\{{\{{[^{{}}\n]*+\}}\}}\}} | \{{\{{[^{{}}\n]*+\}}\}} | \{{%[^%\n]*+%\}}
    | [$\#%]\{{[^{{}}\n]++\}} | \$\(\w++\)
    | \{{\ ?\$?[\w.\[\]-]*+\ ?(?:[!:,=][^{{}}\n]*+)?\}}                     # {{0}}, {{name:>5}}
    | \$[A-Za-z_]{_W}*+\$? | \$\d(?![.,]?\d|\ ?(?:[mb]|tr)illion|bn|[mk]\b) # $name and $1, but not $1.50
    | (?<![^\s("']):[a-z_]{{2}}{_W}*+(?!:)
)"""
_PLACEHOLDER = rf"""
      %<(?:(?!%<)[^\n]){{0,200}}?%>                                         # GCC's quoted code
    | {_ONE_PLACEHOLDER}(?:[/:.=_-]?{_ONE_PLACEHOLDER})*+ | %[<>]
"""
_IDENTIFIER = rf"""
      (?<![^\s("'\[|])(?:--[A-Za-z][\w-]*+(?:=[\w-]++)?|-[A-Za-z](?![\w'’])|-[Wfm][a-z]++(?:-[a-z\d]++)++=?)
    | (?<![^\s(])[@\#][A-Za-z]{_W}++
    | (?<![{_W}.]|::)
      (?: [A-Za-z_][A-Za-z\d_]*+(?:(?:\.|::)[A-Za-z_][A-Za-z\d_]*+)*+\(\)
        | [a-z][A-Za-z\d]{{2,}}+(?:\.[a-z][A-Za-z\d]++)++(?!{_W})               # core.editor
        | (?=[A-Za-z\d.]*+(?:_|::))_*+[A-Za-z][A-Za-z\d]*+(?:(?:_++|::|\.)[A-Za-z\d]++)*+(?:__)?+(?!{_W}) )
"""
_COUNT = r"(?<=\{)\#(?=[\ }])"  # in an ICU message

# Where several kinds match at one place, the first holds.
SHAPES = {
    "frame": _FRAME,
    "code": _CODE,
    "address": _ADDRESS,
    "symbol": _SYMBOL,
    "element": _ELEMENT,
    "open": _OPEN,
    "close": _CLOSE,
    "path": _PATH,
    "placeholder": _PLACEHOLDER,
    "identifier": _IDENTIFIER,
    "count": _COUNT,
}
