# The manual as a site. With fp8mm[docs] installed, `mkdocs serve` shows it.
site_name: fp8mm
site_dir: build-site
strict: true
exclude_docs: "*.py"
not_in_nav: /source/
hooks: [docs/site_pages.py]
theme: readthedocs
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: ["docs/site_pages.py:ArgumentLists"]
            allow_inspection: false
            docstring_style: null
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - install.md
  - Guides:
      - models.md
      - layers.md
      - training.md
      - distributed.md
      - c.md
      - sparsity.md
      - formats.md
      - migrating.md
  - Hardware and speed: [hardware.md, performance.md]
  - Reference:
      - fp8mm: reference/fp8mm.md
      - fp8mm.torch: reference/fp8mm.torch.md
      - fp8mm.torch.functional: reference/fp8mm.torch.functional.md
      - fp8mm.transformers: reference/fp8mm.transformers.md
      - fp8mm.jax: reference/fp8mm.jax.md
      - fp8mm.reference: reference/fp8mm.reference.md
      - reference/c.md
      - frameworks.md
      - checkpoints.md
      - cli.md
      - numerics.md
      - glossary.md
  - Working on fp8mm: [contributing.md, architecture.md]
  - changelog.md
