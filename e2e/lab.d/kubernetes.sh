#!/usr/bin/env bash
# Starts a one-node cluster with a real kubelet, and returns when it can run pods.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

home=$STATE/kubernetes pki=$STATE/kubernetes/pki
mkdir -p "$pki" "$home/cni"

identity=(--cert-dir "$pki" --apiserver-advertise-address "$IP" --kubernetes-version "$(kubeadm version -o short)")
kubeadm init phase certs all "${identity[@]}" --service-cidr 10.96.0.0/24 >"$STATE/log/kubeadm" 2>&1
kubeadm init phase kubeconfig all "${identity[@]}" --kubeconfig-dir "$home" --node-name lab >>"$STATE/log/kubeadm" 2>&1

cat >"$home/cni/10-lab.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "${IP%.*}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
cat >"$home/containerd.toml" <<TOML
version = 2
root = "$home/containerd"
state = "/run/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$home/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
disable_hugetlb_controller = true
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$home/cni"
TOML
cat >"$home/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$pki/ca.crt"}, webhook: {enabled: false}, anonymous: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# Without pod cgroups, the kubelet panics whenever it thinks that a pod needs resizing.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
volumePluginDir: "$home/volume-plugins"
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
YAML

daemon etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
daemon containerd containerd --config "$home/containerd.toml"
daemon kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$IP" \
  --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=Node,RBAC --client-ca-file="$pki/ca.crt" \
  --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
  --tls-cert-file="$pki/apiserver.crt" --tls-private-key-file="$pki/apiserver.key" \
  --kubelet-preferred-address-types=InternalIP --kubelet-client-certificate="$pki/apiserver-kubelet-client.crt" \
  --kubelet-client-key="$pki/apiserver-kubelet-client.key" --service-account-key-file="$pki/sa.pub" \
  --service-account-signing-key-file="$pki/sa.key" --service-account-issuer=https://kubernetes.default.svc
await "the API server" kubectl get --raw /readyz
await containerd ctr -n k8s.io images import "$STATE/pause.tar"

daemon kube-controller-manager kube-controller-manager --kubeconfig="$home/controller-manager.conf" --leader-elect=false \
  --use-service-account-credentials --service-account-private-key-file="$pki/sa.key" --root-ca-file="$pki/ca.crt" --secure-port=0
daemon kube-scheduler kube-scheduler --kubeconfig="$home/scheduler.conf" --leader-elect=false --secure-port=0
daemon kubelet kubelet --config "$home/kubelet.yaml" --kubeconfig "$home/kubelet.conf" --hostname-override lab --node-ip "$IP"
# The zeros keep kube-proxy away from the machine's conntrack settings.
daemon kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override lab --oom-score-adj=0 \
  --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
await "the node" kubectl wait --for=condition=Ready node/lab --timeout=5s
await "the default service account" kubectl get serviceaccount default
