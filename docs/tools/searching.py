"""Put the guides and the functions first in search results, and teach search other words."""

import json
import re
from pathlib import Path

# Words that readers look for, and the section that answers each. Tags outrank any other match.
KEYWORDS = {
    "guides/regularisation/": "regularization overfitting dropout batchnorm normalization",
    "guides/regularisation/#validation-and-early-stopping": "patience",
    "guides/devices/": "cuda gpu nvidia tpu distributed",
    "guides/training/#imbalanced-classes": "imbalanced unbalanced rare",
    "guides/training/#your-own-optimiser": "optimizer sgd",
    "guides/tables/": "sklearn pandas dataframe categorical nan",
    "guides/saving/": "export serialize",
    "guides/checkpoints/": "resume",
    "learn/descent/#downhill": "partial",
    "learn/delta-rule/": "backpropagation",
    "learn/depth/": "initialization xavier",
    "learn/worksheet/": "homework calculator",
}
# Every page loads the index. So outside the guides it does without listings, and without the
# reference's types, defaults and links to the guides.
_UNSEARCHED = re.compile(
    r"(?s)<pre>.*?</pre>|<p>Read more in .*?</p>|(?<=</code>) \(<code>[^–]*\)(?= –)"
)


def improve_index(path: Path) -> None:
    index = json.loads(path.read_text(encoding="utf-8"))
    names = {}
    for entry in index["docs"]:
        place = entry["location"]
        entry["text"] = re.sub(r"(?s)(<pre>.*?</pre>)|\s+", lambda m: m[1] or " ", entry["text"])
        if place in KEYWORDS:
            entry["tags"] = KEYWORDS[place].split()
        elif name := re.fullmatch(r"reference/#jaxnn\.(?:sklearn\.|onnx\.)?([A-Z]*[a-z]*)", place):
            # Not names of two words: as a tag, decay_mask would be first for "weight decay".
            entry["tags"] = [name[1]]
            names[name[1]] = entry
        if place.startswith("guides/"):
            entry["boost"] = 3  # just enough for a guide's heading to pass a derivation's title
        else:
            entry["text"] = _UNSEARCHED.sub("", entry["text"])
    for name, entry in names.items():  # "MLP" finds MLPClassifier too, but must find MLP first
        if any(name.lower().startswith(other.lower()) for other in names if len(other) < len(name)):
            entry["boost"] = 0.1
    path.write_text(json.dumps(index, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")
