"""The SQL database: connections, schema, migrations, and the queries for each table."""
