# `mkdocs build` writes the manual to site/. It opens from disk, and asks nothing of the network.
site_name: offline_eval
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/tooling/site_hook.py]
plugins: [search, offline]
extra:
  generator: false
  polyfills: [tooling/iframe-worker.js]
extra_css: [tooling/site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub does

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Concepts: concepts.md
  - Guides:
      - cases.md
      - judging.md
      - methods.md
      - tools.md
      - gates.md
      - risk.md
      - reports.md
      - checking-the-judge.md
      - fixing.md
      - hosting.md
      - python.md
  - Reference:
      - configuration.md
      - commands.md
      - files.md
      - exclusions.md
      - statistics.md
      - evidence.md
      - benchmarks.md
      - changelog.md
      - contributing.md
