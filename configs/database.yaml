# How much does the price affect sales? The rows come from a query, which is run once for all the
# experiments. It needs the extra streamreg[sqlite]. See docs/input-files.md.
#
# For PostgreSQL, write a URL such as postgresql://analyst@localhost/shop, and set PGPASSWORD.
data: sqlite:///../data/shop.db
# The holdout is drawn by a row's position, so ORDER BY keeps it the same from run to run.
query: >
  SELECT units, price, region
  FROM sales JOIN stores USING (store)
  ORDER BY sale
target: units
holdout: 0.2
output: ../runs/database
experiments:
  price_only: {features: [price]}
  with_region: {features: [price, region]}
