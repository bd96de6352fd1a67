BEGIN TRANSACTION;
CREATE TABLE answers (key BLOB PRIMARY KEY, answer TEXT NOT NULL);
INSERT INTO "answers" VALUES(X'85DABFBCDB04B5B18CA9AA7935BE268633ACCA60839C1182D72BEEC596A73AA3','{"text":"It is ZORVEXA.","reasoning":"","finish":"stop","prompt_tokens":0,"new_tokens":0,"logprobs":[]}');
COMMIT;
PRAGMA user_version = 0;
