name: standalone
