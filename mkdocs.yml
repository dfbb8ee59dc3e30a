site_name: refnx
site_description: A bit-exact reference interpreter for neural networks
copyright: Copyright The refnx authors. Apache License 2.0.
site_dir: build/site
# So that the built pages also open as files, with no server.
use_directory_urls: false
exclude_docs: __pycache__/

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/port.md
      - tutorials/kernel.md
      - tutorials/triton.md
      - tutorials/fp16.md
      - tutorials/pytorch-audit.md
  - Reference:
      - reference/install.md
      - reference/goldens.md
      - reference/gates.md
      - reference/pytorch.md
      - reference/scaled.md
      - reference/audit.md
      - reference/pytorch-audit.md
      - reference/language-models.md
      - reference/dumps.md
      - reference/forecast.md
      - reference/runners.md
      - reference/conformance.md
      - reference/fast.md
      - reference/vit.md
      - reference/numerics.md
      - reference/operators.md
      - reference/api.md
  - Explanation:
      - explanation/architecture.md
      - explanation/bounds.md
      - explanation/judging.md
      - explanation/evidence.md
      - explanation/benchmarks.md

# A strict build fails on a warning.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: mkdocs
  navigation_depth: 3

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            extensions: [tools/docstring_examples.py]
            docstring_section_style: list
            docstring_options:
              # Types are in the annotations, and not repeated in docstrings.
              warn_missing_types: false
              # One entry may describe several arguments. tests/test_docstrings.py checks the names.
              warn_unknown_params: false
            # A module's public names are those in its __all__.
            filters: public
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_root_members_full_path: true
            separate_signature: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_source: false
