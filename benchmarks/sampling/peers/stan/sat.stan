data {
  int I;
  int J;
  array[I, J] int y;
}
parameters {
  vector[J] theta;
  vector[2] mu;
  vector<lower=0>[2] tau;
  real<lower=-1, upper=1> r;
  vector[I] xi1;
  vector[I] xi2;
}
model {
  theta ~ std_normal();
  mu ~ normal(0, [1, 5]');
  tau ~ exponential(0.1);
  target += 3 * log1m(square(r));
  xi1 ~ normal(mu[1], tau[1]);
  xi2 ~ normal(mu[2] + r * tau[2] / tau[1] * (xi1 - mu[1]), tau[2] * sqrt(1 - square(r)));
  for (i in 1 : I) {
    y[i] ~ bernoulli_logit(exp(xi1[i]) * (theta - xi2[i]));
  }
}
