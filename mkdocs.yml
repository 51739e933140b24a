site_name: jaxnn
site_description: Feed-forward neural networks in JAX, with backpropagation derived by hand
site_url: !ENV SITE_URL  # for the install lines

theme:
  name: material
  font: false  # the default fetches fonts from another site
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

extra_css: [assets/site.css, assets/widgets.css]
extra_javascript: [assets/site.js]
hooks: [docs/tools/hooks.py]
exclude_docs: tools/
watch: [jaxnn]
validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]"`/]+'
  - markdown-exec:
      ansi: "off"
  - autorefs:
      link_titles: false
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false}
            separate_signature: true
            merge_init_into_class: true
            line_length: 80
            extensions: [dataclasses, docs/tools/reference.py]

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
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
      - learn/jacobian.md
      - learn/gauss-newton.md
      - learn/error-bars.md
      - learn/soap.md
      - learn/notation.md
  - Worksheet: learn/worksheet.md
  - Explorer: learn/explorer.md
  - Guides:
      - guides/tables.md
      - guides/training.md
      - guides/regularisation.md
      - guides/surrogates.md
      - guides/equations.md
      - guides/checkpoints.md
      - guides/large-data.md
      - guides/devices.md
      - guides/saving.md
      - guides/own-code.md
      - guides/building-block.md
      - guides/looking-inside.md
  - Reference: reference.md
  - Figures: figures.md
  - Contributing: contributing.md
