load_from:
  - grpc_server:
      host:
        env: POSITIONS_CODE_HOST
      port:
        env: DAGSTER_CODE_SERVER_PORT
      # Dagster keeps the sensors' cursors under this name.
      location_name: positions_pipeline.definitions
