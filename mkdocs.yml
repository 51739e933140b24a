site_name: jaxnn
site_description: Feed-forward neural networks in JAX, with backpropagation derived by hand

theme:
  name: material
  font: false  # the default fetches fonts from another site
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

extra_css: [assets/site.css]
extra_javascript: [assets/step-through.js, assets/explorer.js]
exclude_docs: tools/
watch: [jaxnn]
validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - gen-files:
      scripts: [docs/tools/generate.py]
  - markdown-exec:
      ansi: "off"
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_section_style: list
            separate_signature: true

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
  # KaTeX runs while the site is built, so a misspelt formula fails the build.
  - markdown_katex_rs.extension:KatexRsExtension: {insert_fonts_css: false}

nav:
  - Quick start: index.md
  - Derivations:
      - learn/networks.md
      - learn/forward.md
      - learn/losses.md
      - learn/descent.md
      - learn/chain-rule.md
      - learn/delta-rule.md
      - learn/matrices.md
      - learn/softmax.md
      - learn/depth.md
      - learn/layers.md
      - learn/optimisers.md
      - learn/autodiff.md
      - learn/embeddings.md
      - learn/explorer.md
      - learn/notation.md
  - Guides:
      - guides/tables.md
      - guides/training.md
      - guides/regularisation.md
      - guides/checkpoints.md
      - guides/large-data.md
      - guides/devices.md
      - guides/saving.md
      - guides/own-code.md
      - guides/building-block.md
      - guides/looking-inside.md
  - reference.md
  - figures.md
  - contributing.md
