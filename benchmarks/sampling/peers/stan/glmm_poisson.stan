data {
  int N;
  vector[N] year;
  array[N] int y;
}
transformed data {
  matrix[N, 3] X = append_col(year, append_col(year .^ 2, year .^ 3));
}
parameters {
  real<lower=-20, upper=20> alpha;
  vector<lower=-10, upper=10>[3] beta;
  real<lower=0, upper=5> sigma;
  vector[N] eps;
}
model {
  eps ~ normal(0, sigma);
  y ~ poisson_log_glm(X, alpha + eps, beta);
}
