mod leases;
mod protocol;
mod receipts;
