# Is a review good or bad? Each line of an svmlight file has a label, and then the counts of its
# words, as in "+1 3:2 17:1". Such a file has two columns: label and features. See docs/sparse.md.
data: ../data/reviews.svm
target: label
loss: logistic
solver: batch
# With 2,000 words and 4,000 reviews, a model without a penalty would overfit.
penalty: ridge
holdout: 0.2
output: ../runs/svmlight
experiments:
  ridge: {sweep: {alpha: [1e-4, 1e-3, 1e-2, 1e-1]}}
