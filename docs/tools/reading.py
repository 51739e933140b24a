"""For each entry of the reference, the section of the manual that shows it in use."""

import re

from markdown.extensions.toc import slugify
from pages import DOCS

# The names are those of reference.md, without "jaxnn.". A * stands for any letters.
SECTIONS = {
    "guides/training.md": "MLP predict FitResult",
    "guides/training.md#give-it-data": "fit",
    "guides/training.md#choose-a-loss": "losses",
    "guides/training.md#the-default-recipe": "fit",
    "guides/training.md#when-training-diverges": "DivergenceError",
    "guides/regularisation.md#layers": "MLP layers.Norm layers.Running",
    "guides/regularisation.md#weight-decay": "decay_mask",
    "guides/regularisation.md#callbacks": "EpochReport",
    "guides/own-code.md#an-activation-or-a-loss": "Activation Loss",
    "guides/own-code.md#a-loop": "loss backprop update measure_batch_norm",
    "guides/own-code.md#initial-weights": "init from_weights",
    "guides/building-block.md": "forward",
    "guides/building-block.md#a-policy-gradient": "pullback",
    "guides/building-block.md#fine-tuning-an-imported-network": "from_torch from_sklearn",
    "guides/devices.md#many-models-at-once": "fit_many",
    "guides/equations.md": "fit_residuals",
    "guides/surrogates.md#error-bars": "laplace Posterior",
    "guides/surrogates.md#optimise-over-it": "jacobian",
    "guides/tables.md#what-becomes-of-each-column": "sklearn.MLPClassifier sklearn.MLPRegressor",
    "guides/tables.md#the-rules-behind-auto": "sklearn.MLPClassifier sklearn.MLPRegressor",
    "guides/tables.md#from-a-file-to-a-saved-model": "sklearn.MLP*.fit sklearn.MLP*.save",
    "guides/tables.md#intervals": "sklearn.MLPRegressor.predict_interval",
    "guides/surrogates.md#with-scikit-learn": "sklearn.MLP*.jacobian",
    "guides/looking-inside.md#check-your-arithmetic": "explain Explanation trace LayerTrace",
    "guides/looking-inside.md#mark-your-own-gradients": "check_gradients GradientReport",
    "guides/looking-inside.md#check-a-derivative": "check_gradients",
    "guides/looking-inside.md#find-mislabelled-rows": "gradient_norms",
    "guides/looking-inside.md#draw-it": "plot.*",
    "guides/saving.md#save-and-load": "save load",
    "guides/saving.md#onnx": "onnx.*",
    "learn/networks.md#layers": "Params Layer",
    "learn/forward.md#four-activations-and-their-slopes": "activations",
    "learn/descent.md#measuring-a-slope": "finite_differences",
    "learn/matrices.md": "backprop",
}


def title(section: str) -> str:
    """A page's title, and the heading that the anchor names."""
    page, _, anchor = section.partition("#")
    text = (DOCS / page).read_text(encoding="utf-8")
    (first, _), *others = re.findall(r"(?m)^#+ (?:\d+\. )?(.*?)(?: \{ #([\w-]+) \})?$", text)
    if not anchor:
        return first
    for heading, given in others:
        if (given or slugify(heading, "-")) == anchor:
            return f"{first}: {heading}"
    raise LookupError(f"{page} has no heading with the anchor #{anchor}.")
