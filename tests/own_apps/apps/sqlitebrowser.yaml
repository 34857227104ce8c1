command: sqlitebrowser
opens: [.db]
packages: [sqlitebrowser]
