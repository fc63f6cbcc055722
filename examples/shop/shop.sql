-- A small tea shop. Everything in it is invented.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, joined TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price REAL, stock INTEGER);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER REFERENCES customers,
    product_id INTEGER REFERENCES products,
    quantity INTEGER,
    placed TEXT,
    status TEXT
);

INSERT INTO customers VALUES
    (1, 'Corner Cafe', 'Leeds', '2023-02-11'),
    (2, 'Harbour Hotel', 'Bristol', '2023-06-30'),
    (3, 'Mill Bakery', 'Leeds', '2023-11-04'),
    (4, 'Station Kiosk', 'York', '2024-01-19'),
    (5, 'Park Pavilion', 'Bristol', '2024-03-02'),
    (6, 'Library Bar', 'Bath', '2024-04-27');

INSERT INTO products VALUES
    (1, 'Assam', 'tea', 6.50, 120),
    (2, 'Sencha', 'tea', 9.00, 45),
    (3, 'Rooibos', 'tea', 5.25, 0),
    (4, 'Teapot', 'ware', 32.00, 8),
    (5, 'Strainer', 'ware', 4.75, 60),
    (6, 'Shortbread', 'food', 3.20, 0),
    (7, 'Honey', 'food', 7.40, 15);

INSERT INTO orders VALUES
    (1, 1, 1, 10, '2024-03-04', 'shipped'),
    (2, 2, 4, 3, '2024-03-09', 'shipped'),
    (3, 3, 6, 24, '2024-03-21', 'shipped'),
    (4, 1, 2, 4, '2024-04-02', 'shipped'),
    (5, 4, 1, 6, '2024-04-15', 'cancelled'),
    (6, 2, 2, 12, '2024-04-18', 'shipped'),
    (7, 5, 3, 8, '2024-04-29', 'shipped'),
    (8, 3, 7, 5, '2024-05-06', 'open'),
    (9, 2, 4, 2, '2024-05-11', 'cancelled'),
    (10, 1, 1, 15, '2024-05-20', 'open');
