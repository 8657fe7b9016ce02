"""Texts on which tokenizers tend to differ."""

TEXTS = [
    "",
    " ",
    "Hello world",
    " Hello,  world!   ",
    "The quick brown fox jumps over the lazy dog, and the dog doesn't mind. I'M SURE WE'LL see; they've gone.",
    "Crème brûlée, naïve façade, São Paulo, Ångström, Straße, İstanbul, Tiếng Việt",
    "Cafe\u0301 with a combining accent, a no-break\u00a0space and a soft\u00adhyphen",
    "Привет, мир! Γειά σου κόσμε. مرحبا بالعالم नमस्ते दुनिया",  # noqa: RUF001
    "🦙 👩\u200d👩\u200d👧 🇫🇷 ❤️ ok👍🏽!",
    "你好，世界。日本語のテキスト、한국어 문장\u3000끝",  # noqa: RUF001
    "def mean(xs):\n    total = sum(xs)  # adds\n\tif not xs:\r\n\t\treturn None\n\n\n    return total / len(xs)\n",
    "int main() { std::vector<int> v{1, 2}; return v[0] >= 1 && camelCaseName(HTTPServer); }\n// a/b/\n/c",
    "1 22 333 4444 55555 1234567890 3.14159 1,000,000 2024-01-31 x2y  7   89 ½ ٣٤٥",
    "a b  c   d    e        f" + " " * 37 + "g \n \n\n  \t\t h",
    "!!!!!!! ....... aaaaaaa ======= ''''' ???",
]
