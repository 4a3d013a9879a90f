format: jb-book
root: book/introduction
parts:
  - caption: Setting out
    chapters:
      - file: book/should_i
      - file: book/method
      - file: book/explorer
      - file: book/datasets
  - caption: The paper reproduced
    chapters:
      - file: book/test_performance
      - file: book/static_attention
      - file: book/layers_and_heads
      - file: book/meta_classification
      - file: book/sparsify_ppi
      - file: book/sparsify_pubmed
      - file: book/light_gat
      - file: book/control_gaps
  - caption: Is attention needed?
    chapters:
      - file: book/comparison
      - file: book/when_attention_helps
      - file: book/unseen_genes
      - file: book/control_uniform
      - file: book/control_frozen
      - file: book/explanation
  - caption: What shapes attention?
    chapters:
      - file: book/control_recipe
      - file: book/control_degrees
  - caption: Why does sparsifying work?
    chapters:
      - file: book/control_genes
      - file: book/control_training
      - file: book/control_no_teacher
  - caption: Your own work
    chapters:
      - file: book/guide/reading
      - file: book/guide/reexecuting
      - file: book/guide/your_data
      - file: book/guide/comparing
      - file: book/your_attention
      - file: book/your_model
      - file: book/guide/faster_sage
      - file: book/guide/chapters
  - caption: Reference
    chapters:
      - file: book/guide/glossary
      - file: book/guide/exhibits
      - file: book/guide/about
      - file: book/guide/studies
      - file: book/guide/plugins
      - file: book/guide/commands
      - file: book/guide/api
      - file: book/guide/choices
      - file: book/guide/protocol
      - file: book/guide/records
      - file: book/guide/hardware
      - file: book/guide/speed
      - file: book/guide/developing
      - file: book/score_scaling
      - file: book/learning_curves
