title: What graph attention does
author: the attncore authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", ".*/**", _build]

# With the address of a GitHub repository, pages get source and Colab buttons. After setting it,
# run `make chapters`, so that each chapter installs attncore from there on Colab.
repository:
  url: ""
  branch: main

execute:
  execute_notebooks: "off" # papermill executes them

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

html:
  use_multitoc_numbering: false

sphinx:
  recursive_update: true
  config:
    extensions: # Jupyter Book's own, without Thebe, whose script fails on every page
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_book_theme
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
    autodoc_member_order: bysource
    autodoc_typehints: none # the docstrings give shapes, which say more
    napoleon_use_ivar: true
    toc_object_entries: false
    html_theme_options:
      navbar_persistent: [] # or the theme adds a second header, which breaks the phone menu
    html_static_path: [book/_static]
    html_css_files: [book.css, reference.css]
    html_js_files: [book.js]
    myst_heading_anchors: 3
    nb_merge_streams: true
    language: en
