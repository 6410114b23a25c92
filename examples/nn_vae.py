"""A VAE of scikit-learn's 8 x 8 digits. Writes three pictures whose names start with nn_vae."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from jigo.nn import VAE

digits = load_digits()
train, test, _, labels = train_test_split(digits.images, digits.target, random_state=0)

# Grey levels from 0 to 16 are measurements, so the likelihood is Gaussian.
vae = VAE(latent=2, hidden=(128, 64), likelihood="gaussian").fit(train)

bound = vae.elbo(test)
print("nats per held-out image")
print(f"  reconstruction  {bound.reconstruction.mean():7.1f}")
print(f"  KL              {bound.kl.mean():7.1f}")
print(f"  ELBO            {bound.total.mean():7.1f}")
print(f"  log-likelihood  {vae.log_likelihood(test).mean():7.1f}")

vae.plot_reconstructions(test).savefig("nn_vae_reconstructions.png", dpi=110)
vae.plot_samples().savefig("nn_vae_samples.png", dpi=110)
vae.plot_latent(test, labels).savefig("nn_vae_latent.png", dpi=110)
