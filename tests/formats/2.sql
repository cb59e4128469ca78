-- A store of format 2, dumped from SQLite. It must never change, and must always open.
PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE deletion_log (
	scope_id INTEGER NOT NULL,
	revision BIGINT NOT NULL,
	source_id INTEGER,
	entry_id INTEGER,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE
);
CREATE TABLE entries (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	source_id INTEGER NOT NULL,
	turn INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	voice TEXT NOT NULL,
	speaker TEXT,
	at DOUBLE NOT NULL,
	stored_at DOUBLE NOT NULL,
	tokens INTEGER NOT NULL,
	anchor BOOLEAN NOT NULL,
	place TEXT,
	metadata TEXT,
	payload TEXT NOT NULL, fingerprint BIGINT, reply_hash BIGINT,
	FOREIGN KEY(source_id) REFERENCES sources (id) ON DELETE CASCADE
);
INSERT INTO "entries" VALUES(1,1,1,'ask','user',NULL,1772442000.0,1799103314.3447485,12,1,NULL,'{"via":"web"}','{"role":"user","content":"I want a refund for order A8812-X."}',NULL,NULL);
INSERT INTO "entries" VALUES(2,1,2,'call','assistant',NULL,1772442060.0,1799103314.3447485,13,0,NULL,NULL,'{"role":"assistant","content":null,"tool_calls":[{"id":"c1","type":"function","function":{"name":"find_order","arguments":"{\"order\": \"A8812-X\"}"}}]}',NULL,NULL);
INSERT INTO "entries" VALUES(3,1,3,'result','tool',NULL,1772442120.0,1799103314.3447485,10,0,NULL,NULL,'{"role":"tool","content":"{\"total\": \"$98.50\"}","tool_call_id":"c1"}',NULL,NULL);
INSERT INTO "entries" VALUES(4,1,4,'answer','assistant',NULL,1772442180.0,1799103314.3447485,10,0,NULL,NULL,'{"role":"assistant","content":"I have refunded $98.50."}',NULL,NULL);
INSERT INTO "entries" VALUES(5,1,5,'zh','user',NULL,1772442240.0,1799103314.3447485,14,0,NULL,NULL,'{"role":"user","content":[{"type":"text","text":"退款什么时候到账？"}]}',NULL,NULL);
INSERT INTO "entries" VALUES(6,1,6,'thanks','user',NULL,1772442300.0,1799103314.3447485,3,0,NULL,NULL,'{"role":"user","content":"Thanks."}',NULL,NULL);
INSERT INTO "entries" VALUES(7,2,1,'1','document',NULL,1772323200.0,1799103314.6978929,6,0,'{"headings":["Refunds"],"page":null,"whole":false}',NULL,'"Refunds take a week."',NULL,NULL);
CREATE TABLE facts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	source_id INTEGER,
	turn INTEGER,
	at DOUBLE NOT NULL,
	statement TEXT NOT NULL, personal_key TEXT,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE,
	FOREIGN KEY(source_id) REFERENCES sources (id) ON DELETE CASCADE
);
INSERT INTO "facts" VALUES(1,1,NULL,NULL,1772409600.0,'{"kind":"stated","value":"Prefers email","subject":"contact","words":"Prefers email","matter":"","speaker":"application"}',NULL);
INSERT INTO "facts" VALUES(6,1,1,1,1772442000.0,'{"kind":"id","value":"A8812-X","subject":"","words":"I want a refund for order A8812-X","matter":"","speaker":"user"}',NULL);
INSERT INTO "facts" VALUES(7,1,1,2,1772442060.0,'{"kind":"id","value":"A8812-X","subject":"","words":"order: A8812-X","matter":"","speaker":"assistant"}',NULL);
INSERT INTO "facts" VALUES(8,1,1,3,1772442120.0,'{"kind":"amount","value":"$98.50","subject":"","words":"total: $98.50","matter":"","speaker":"tool"}',NULL);
INSERT INTO "facts" VALUES(9,1,1,4,1772442180.0,'{"kind":"amount","value":"$98.50","subject":"","words":"I have refunded $98.50","matter":"","speaker":"assistant"}',NULL);
CREATE TABLE index_queue (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	chunk INTEGER NOT NULL
);
CREATE TABLE keys (
	id TEXT NOT NULL,
	hash TEXT,
	name TEXT NOT NULL,
	tenant TEXT NOT NULL,
	user TEXT,
	read_only BOOLEAN NOT NULL,
	created DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "keys" VALUES('5d7134dceaf1','b69aa9dc171b51f584c751542af86ba978d18f3054167cd5c928d7068ff8f753','example','acme',NULL,0,1799103314.7321589);
CREATE TABLE meta (
	"key" TEXT NOT NULL,
	value TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "meta" VALUES('embedder','{"name":"fake","revision":null,"query_prefix":"","passage_prefix":"","dimension":64,"fingerprint":"AAAAAJ6wAAAAAAAAAAAAAJ6wnjAAAAAAnrAAAJ6wnjAAAAAAnjCesJ6wnjCesAAAAACesAAAnjCeMAAAnjSesJ60AACesJ6wnrAAAJ40nrCeMJ4wnjQAAAAAAAAAAAAAAAAAAAAAAACesAAAnrQAAJ4wAACeNJ4wAAAAAAAAAAA="}');
INSERT INTO "meta" VALUES('dimension','64');
INSERT INTO "meta" VALUES('index','memory-d57bd9274ae9-e617ad5c632f');
CREATE TABLE passages (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	source_id INTEGER NOT NULL,
	entry_id INTEGER NOT NULL,
	position INTEGER NOT NULL,
	revision BIGINT NOT NULL,
	digest BIGINT NOT NULL,
	chunk INTEGER,
	text TEXT NOT NULL,
	FOREIGN KEY(source_id) REFERENCES sources (id) ON DELETE CASCADE
);
INSERT INTO "passages" VALUES(1,1,1,1,0,7,-2208021566086879856,1,'I want a refund for order A8812-X.');
INSERT INTO "passages" VALUES(2,1,1,2,0,7,437279195571185381,1,'find_order {"order": "A8812-X"}');
INSERT INTO "passages" VALUES(3,1,1,3,0,7,-8269105513760030691,1,'{"total": "$98.50"}');
INSERT INTO "passages" VALUES(4,1,1,4,0,7,2535317462000415225,4,'I have refunded $98.50.');
INSERT INTO "passages" VALUES(5,1,1,5,0,7,-4164046101438118050,5,'退款什么时候到账？');
INSERT INTO "passages" VALUES(6,1,1,6,0,7,227732347774238126,5,'Thanks.');
INSERT INTO "passages" VALUES(7,2,2,7,0,4,694812490074110482,7,'Refunds take a week.');
CREATE TABLE profile_deletions (
	scope_id INTEGER NOT NULL,
	entry_id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	FOREIGN KEY(entry_id) REFERENCES entries (id) ON DELETE CASCADE
);
CREATE TABLE profile_statements (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	entry_id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	attributes TEXT NOT NULL,
	scores BLOB NOT NULL,
	vector BLOB NOT NULL,
	links TEXT NOT NULL,
	FOREIGN KEY(entry_id) REFERENCES entries (id) ON DELETE CASCADE
);
CREATE TABLE prompt_pins (
	scope_id INTEGER NOT NULL,
	source_id INTEGER NOT NULL,
	kind TEXT NOT NULL,
	turn INTEGER NOT NULL,
	header TEXT NOT NULL,
	body TEXT,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE,
	FOREIGN KEY(source_id) REFERENCES sources (id) ON DELETE CASCADE
);
CREATE TABLE scopes (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	tenant TEXT NOT NULL,
	user TEXT NOT NULL,
	kind TEXT NOT NULL,
	settings TEXT,
	revision BIGINT NOT NULL,
	epoch BIGINT NOT NULL,
	facts_revision BIGINT,
	embed_due DOUBLE,
	digest_due DOUBLE
, erasure_count BIGINT DEFAULT '0' NOT NULL);
INSERT INTO "scopes" VALUES(1,'acme','alice','chat','{"timezone":"Europe/Lisbon"}',11,1,5,NULL,NULL,0);
INSERT INTO "scopes" VALUES(2,'acme','','documents','{"budget":3000}',4,1,NULL,NULL,NULL,0);
CREATE TABLE segments (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	first_id INTEGER NOT NULL,
	last_id INTEGER NOT NULL,
	generation INTEGER NOT NULL,
	version INTEGER NOT NULL,
	speakers TEXT,
	records BLOB,
	term_hashes BLOB,
	term_offsets BLOB,
	postings BLOB,
	date_mentions BLOB,
	texts BLOB,
	chunk_vectors BLOB,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE
);
CREATE TABLE sources (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	scope_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	revision BIGINT NOT NULL,
	active_at DOUBLE NOT NULL,
	last_turn INTEGER NOT NULL,
	tags TEXT,
	policy TEXT,
	about TEXT,
	summary TEXT,
	facts_through INTEGER NOT NULL,
	topic TEXT,
	digest_version BIGINT NOT NULL,
	digest_due DOUBLE, profile_through INTEGER DEFAULT '0' NOT NULL, profile_skip_after INTEGER DEFAULT '0' NOT NULL, profile_skip_through INTEGER DEFAULT '0' NOT NULL,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE
);
INSERT INTO "sources" VALUES(1,1,'refund',3,1799103314.3446193,6,'["open"]','{"max_hits":3}',NULL,'{"lines":[{"section":"goal","text":"user: I want a refund for order A8812-X.","weight":4.3,"turn":1},{"section":"confirmed","text":"assistant: I have refunded $98.50.","weight":2.7,"turn":4},{"section":"goal","text":"user: 退款什么时候到账？","weight":1.3,"turn":5}],"through":5}',6,'{"focus":"A8812-X","focus_age":3,"descriptions":{"A8812-X":""},"last_request":"Thanks."}',3,NULL,6,0,0);
INSERT INTO "sources" VALUES(2,2,'policy',2,1799103314.6977608,0,NULL,NULL,'{"title":"Refunds","source":null,"metadata":{},"fingerprint":"dbdbefd6bed5f65e7960","at":1772323200.0}',NULL,0,NULL,0,NULL,0,0,0);
CREATE TABLE vectors (
	scope_id INTEGER NOT NULL,
	digest BIGINT NOT NULL,
	vector BLOB NOT NULL,
	FOREIGN KEY(scope_id) REFERENCES scopes (id) ON DELETE CASCADE
);
INSERT INTO "vectors" VALUES(1,-2208021566086879856,X'0000923192B10000000000000000923192B192B192B59231000092B50000000092B192310000923192310000000000009231000092B100000000000092B10000923192B1000092B1000092310000000000000000000000000000000000000000000092B1923192B100000000000092B19231000092B192310000000092310000');
INSERT INTO "vectors" VALUES(1,437279195571185381,X'00000000000000000000000000000000D3B0D330D33000000000D3B00000000000000000D3B000000000D33000000000D33400000000D3303CB7000000000000D330000000000000D334D3300000D330000000000000D3B00000D3B0000000000000D3B4000000000000000000000000000000003CB70000D3B0D3B000000000');
INSERT INTO "vectors" VALUES(1,-8269105513760030691,X'0000000000008BB38B330000000000000000000000008BB30000000000000000000000008BB38B33000000000000000000000000000000000000000000000000000000008B338BB38B3300008BB38BB30000000000008BB300008BB300008B33000000008BB38BB300008BB30000000000008BB300000000000000008B330000');
INSERT INTO "vectors" VALUES(1,2535317462000415225,X'00008B33000000000000000000000000000000008BB38B338B338B330000000000008B3300008BB38B338B3300000000000000008B3300008B338BB3000000000000000000008BB300008B338B3300000000000000008B330000000000000000000000008BB30000000000000000000000008BB3000000000000000000000000');
INSERT INTO "vectors" VALUES(1,-4164046101438118050,X'00000000000000000F35000000000000000000000000000000000000000000000000000000000000000000000000000000000FB500000F350F350000000000000000000000000F35000000000000000000000F3500000000000000000000000000000000000000000FB50000000000000FB500000000000000000F350FB50000');
INSERT INTO "vectors" VALUES(1,227732347774238126,X'0000000000000000000000000000000000000000000000000000000000000000000000000F3500000000000000000000000000000000000000000000000000000000000000000000000000000000000000000FB50F35000000000000000000000000000000000FB500000F350000000000000000000000000F35000000000F39');
INSERT INTO "vectors" VALUES(2,694812490074110482,X'923192310000000000009231000000000000000000009235000000009231000000009231000092B192B10000000000000000000000000000000092B50000000000000000000092B5000000000000923192B100000000923192350000000000000000000092310000000092B1000092B192B19231923100000000000092B10000');
CREATE INDEX index_queue_by_scope ON index_queue (scope_id);
CREATE UNIQUE INDEX keys_by_hash ON keys (hash);
CREATE UNIQUE INDEX scopes_by_name ON scopes (tenant, user, kind);
CREATE INDEX scopes_to_digest ON scopes (digest_due) WHERE digest_due IS NOT NULL;
CREATE INDEX scopes_to_embed ON scopes (embed_due) WHERE embed_due IS NOT NULL;
CREATE INDEX scopes_with_settings ON scopes (user) WHERE settings IS NOT NULL;
CREATE UNIQUE INDEX sources_by_name ON sources (scope_id, name);
CREATE INDEX sources_by_revision ON sources (scope_id, revision);
CREATE INDEX sources_to_digest ON sources (scope_id, digest_due) WHERE digest_due IS NOT NULL;
CREATE UNIQUE INDEX vectors_by_digest ON vectors (scope_id, digest);
CREATE UNIQUE INDEX entries_by_key ON entries (source_id, "key");
CREATE UNIQUE INDEX entries_by_turn ON entries (source_id, turn);
CREATE INDEX entries_by_voice ON entries (source_id, voice, anchor, turn);
CREATE INDEX facts_by_scope ON facts (scope_id, source_id);
CREATE INDEX facts_by_source ON facts (source_id, id);
CREATE INDEX passages_by_chunk ON passages (chunk) WHERE chunk IS NOT NULL;
CREATE INDEX passages_by_digest ON passages (scope_id, digest);
CREATE INDEX passages_by_revision ON passages (scope_id, revision);
CREATE INDEX passages_in_order ON passages (source_id, entry_id, position);
CREATE INDEX passages_to_embed ON passages (scope_id, source_id, entry_id, position) WHERE chunk IS NULL;
CREATE INDEX entries_by_fingerprint ON entries (fingerprint, id) WHERE fingerprint IS NOT NULL;
CREATE INDEX entries_by_reply_hash ON entries (reply_hash, id) WHERE reply_hash IS NOT NULL;
CREATE INDEX passages_by_scope ON passages (scope_id, id, chunk);
CREATE INDEX segments_by_scope ON segments (scope_id, last_id);
CREATE INDEX segments_by_version ON segments (version);
CREATE INDEX segments_without_vectors ON segments (id) WHERE chunk_vectors IS NULL;
CREATE INDEX deletion_log_by_revision ON deletion_log (scope_id, revision);
CREATE INDEX sources_to_profile ON sources (scope_id) WHERE profile_through < last_turn;
CREATE INDEX profile_statements_by_scope ON profile_statements (scope_id, id);
CREATE INDEX profile_statements_by_entry ON profile_statements (entry_id);
CREATE UNIQUE INDEX profile_deletions_by_key ON profile_deletions (scope_id, "key");
CREATE INDEX profile_deletions_by_entry ON profile_deletions (entry_id);
CREATE UNIQUE INDEX prompt_pins_by_source ON prompt_pins (source_id, kind);
CREATE INDEX prompt_pins_by_scope ON prompt_pins (scope_id);
CREATE INDEX facts_by_personal_key ON facts (scope_id, personal_key) WHERE personal_key IS NOT NULL;
CREATE INDEX facts_by_turn ON facts (source_id, turn);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('scopes',2);
INSERT INTO "sqlite_sequence" VALUES('sources',2);
INSERT INTO "sqlite_sequence" VALUES('entries',7);
INSERT INTO "sqlite_sequence" VALUES('passages',7);
INSERT INTO "sqlite_sequence" VALUES('facts',9);
INSERT INTO "sqlite_sequence" VALUES('index_queue',12);
INSERT INTO "sqlite_sequence" VALUES('segments',0);
COMMIT;
