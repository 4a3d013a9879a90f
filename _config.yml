title: What graph attention does
author: the attncore authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", ".*/**", _build]

execute:
  execute_notebooks: "off" # papermill executes them

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

html:
  use_multitoc_numbering: false

sphinx:
  extra_extensions: [sphinx-mathjax-offline]
  recursive_update: true
  config:
    html_theme_options:
      navbar_persistent: [] # or the theme adds a second header, which breaks the phone menu
    html_static_path: [book/_static]
    html_css_files: [book.css]
    myst_heading_anchors: 3
    nb_render_markdown_format: myst # so that computed tables and links render
    nb_merge_streams: true
    language: en
