mod exhaustive;
mod leases;
mod protocol;
mod receipts;
