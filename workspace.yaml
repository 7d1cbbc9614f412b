load_from:
  - python_module:
      module_name: rm_pipeline.definitions
