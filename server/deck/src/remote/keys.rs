//! A profile's keys, which are read again whenever the bucket stops taking them.
//!
//! Waiting for the refusal costs one request, and needs neither an expiry time, which the
//! credentials file does not have, nor a clock that agrees with the bucket's.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use async_trait::async_trait;
use motiondeck_cache::fork::PerProcess;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::aws_profile::Profile;
use super::fault::Fault;

pub struct ProfileKeys {
    profile: Profile,
    current: RwLock<Arc<AwsCredential>>,
    /// Held while renewing, so that requests that were refused together share one renewal.
    renewal: PerProcess<Mutex<()>>,
}

impl ProfileKeys {
    pub fn new(profile: Profile, keys: AwsCredential) -> Self {
        Self { profile, current: RwLock::new(Arc::new(keys)), renewal: PerProcess::new() }
    }

    pub fn current(&self) -> Arc<AwsCredential> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reads the profile again, unless another request has done so since `refused` was current.
    pub async fn renew(&self, refused: &Arc<AwsCredential>) -> Result<(), Fault> {
        let _turn = self.renewal.get().lock().await;
        if Arc::ptr_eq(refused, &self.current()) {
            let profile = self.profile.clone();
            let keys = tokio::task::spawn_blocking(move || profile.keys(&profile.settings()?));
            let keys = keys.await.map_err(|why| Fault::Refused(why.to_string()))??;
            let keys =
                keys.ok_or_else(|| self.profile.unusable("its keys are gone; renew them"))?;
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(keys);
        }
        Ok(())
    }
}

#[async_trait]
impl CredentialProvider for ProfileKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(self.current())
    }
}

impl fmt::Debug for ProfileKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.profile.fmt(formatter)
    }
}
