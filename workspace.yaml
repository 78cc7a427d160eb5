load_from:
  - python_module: positions_pipeline.definitions
