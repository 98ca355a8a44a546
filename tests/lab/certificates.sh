#!/bin/sh
# Writes certificates of many kinds into the current folder, which holds kubeadm's pki/.
set -eu

# key NAME KIND
key() {
    case $2 in
        P-* | secp*) set -- "$1" EC -pkeyopt "ec_paramgen_curve:$2" ;;
        [0-9]*) set -- "$1" RSA -pkeyopt "rsa_keygen_bits:$2" ;;
    esac
    name=$1
    shift
    openssl genpkey -out "$name.key" -algorithm "$@"
}

# sign NAME KIND ISSUER EXTENSIONS [FLAG...]. With no extensions, it is of version 1 before OpenSSL 3.2.
sign() {
    key "$1" "$2"
    name=$1 issuer=$3 extensions=$4
    shift 4
    [ "$issuer" = self ] || set -- -CA "$issuer.crt" -CAkey "$issuer.key" -set_serial "$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')" "$@"
    [ "$issuer" != self ] || set -- -signkey "$name.key" "$@"
    [ -z "$extensions" ] || { echo "$extensions" | tr ';' '\n' >extensions && set -- -extfile extensions "$@"; }
    openssl req -new -key "$name.key" -subj "/O=system:masters/CN=$name" | openssl x509 -req -out "$name.crt" "$@"
}

# server NAME KIND ISSUER EXTENSIONS [FLAG...], for the host name NAME.
server() {
    name=$1 kind=$2 issuer=$3 extensions=$4
    shift 4
    sign "$name" "$kind" "$issuer" "subjectAltName=DNS:$name;$extensions" "$@"
    echo "$name" >>servers
}

cp pki/ca.crt pki/ca.key .
authority=basicConstraints=critical,CA:TRUE
client=extendedKeyUsage=clientAuth

sign version-1 2048 ca ""
for kind in P-256 P-384 P-521 ED25519 1024 2048 2560 3072; do
    sign "$kind" "$kind" ca $client
done
sign expired P-256 ca $client -days -1
sign middle P-256 ca $authority
sign chained P-256 middle $client
cat middle.crt >>chained.crt
for kind in 2048 P-256 P-521; do
    openssl pkey -in $kind.key -traditional -out $kind.old
done
sed 's/PRIVATE KEY/EC PRIVATE KEY/' P-256.key >mislabelled.key
{ openssl ecparam -name prime256v1 && cat P-256.old; } >parameters.key
openssl pkey -in P-256.key -aes128 -passout pass:secret -out encrypted.key
openssl pkey -in 2048.key -traditional -aes128 -passout pass:secret -out encrypted.old
openssl ec -in P-256.key -no_public -out half.key
openssl x509 -in P-256.crt -text -out described.crt
sed 's/$/\r/' P-256.crt >crlf.crt
sed 's/$/\r/' P-256.key >crlf.key
cat P-256.key P-256.crt >both.pem
openssl x509 -in ca.crt -outform DER -out ca.der

for kind in P-384 P-521 ED25519 1024; do
    server "key-$(echo $kind | tr '[:upper:]' '[:lower:]')" $kind ca ""
    sign "ca-$kind" "$kind" self $authority
    server "by-$(echo "$kind" | tr '[:upper:]' '[:lower:]')" P-256 "ca-$kind" ""
done
sign ca-version-1 P-256 self ""
server by-version-1 P-256 ca-version-1 ""
sign ca-expired P-256 ca $authority -days -1
server by-expired P-256 ca-expired ""
server by-leaf P-256 P-256 ""
server by-middle P-256 middle ""
cat middle.crt >>by-middle.crt
server sha-512 P-256 ca-P-384 "" -sha512
server sha-1 P-256 ca "" -sha1
server self-signed P-256 self $authority
server marked P-256 ca $authority
server outdated P-256 ca "" -days -1
server for-clients P-256 ca $client
sign unnamed P-256 ca extendedKeyUsage=serverAuth
echo unnamed >>servers
openssl x509 -in ca.crt -signkey 2048.key -out namesake.crt

sign ca-short P-256 self "$authority,pathlen:0"
server by-short P-256 ca-short ""
sign ca-for-clients P-256 self "$authority;$client"
server by-for-clients P-256 ca-for-clients ""
sign ca-odd P-256 self "$authority;1.2.3.4=critical,ASN1:NULL"
server by-odd P-256 ca-odd ""
sign too-deep P-256 ca-short $authority
sign no-signer P-256 ca "$authority;keyUsage=digitalSignature"
for issuer in too-deep no-signer; do
    server by-$issuer P-256 $issuer ""
    cat "$issuer.crt" >>"by-$issuer.crt"
done
server for-any P-256 ca extendedKeyUsage=anyExtendedKeyUsage
server policies P-256 ca 2.5.29.32=critical,DER:300730050603551D20
