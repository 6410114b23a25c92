data {
  int N;
  array[N] int group;
  vector[N] y;
}
transformed data {
  int J = max(group);
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] theta;
  real<lower=0> sigma;
}
model {
  mu ~ normal(0, 10);
  tau ~ normal(0, 5);
  theta ~ normal(mu, tau);
  sigma ~ normal(0, 2);
  y ~ normal(theta[group], sigma);
}
