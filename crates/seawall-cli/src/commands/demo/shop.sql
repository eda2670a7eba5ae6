-- The sample shop: 20 shops and 10,000 products.
PRAGMA journal_mode = WAL;

CREATE TABLE shops (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE products (
    id INTEGER PRIMARY KEY,
    shop_id INTEGER NOT NULL REFERENCES shops,
    name TEXT NOT NULL,
    price INTEGER NOT NULL
);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20)
INSERT INTO shops SELECT i, 'Pier ' || i FROM n;

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
INSERT INTO products
SELECT i,
       1 + i % 20,
       ('["Brass", "Canvas", "Oak", "Steel", "Wool"]' ->> (i % 5)) || ' ' ||
       ('["anchor", "compass", "lantern", "oar", "rope", "sail", "whistle"]' ->> (i % 7)),
       499 + i * 37 % 95 * 100
FROM n;
