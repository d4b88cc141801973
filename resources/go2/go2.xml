<!-- Unitree Go2. Masses, inertias, joint ranges and collision shapes: RoboGauge's model (MIT).
     Axes: x forward, y left, z up. The "look" geoms are for pictures: they have no mass and touch nothing. -->
<mujoco model="go2">
  <compiler angle="radian"/>

  <asset>
    <material name="shell" rgba="0.76 0.78 0.82 1" specular="0.4" shininess="0.5"/>
    <material name="rubber" rgba="0.09 0.09 0.1 1" specular="0.1"/>
    <material name="lamp" rgba="0.2 0.75 1 1" emission="0.8"/>
  </asset>

  <default>
    <joint damping="0.1" armature="0.01" frictionloss="0.2"/>
    <default class="roll">
      <joint axis="1 0 0" range="-1.0472 1.0472" actuatorfrcrange="-23.7 23.7"/>
    </default>
    <default class="pitch">
      <joint axis="0 1 0" range="-1.5708 1.5708" actuatorfrcrange="-23.7 23.7"/>
    </default>
    <default class="knee">
      <joint axis="0 1 0" range="-2.7227 -0.83776" actuatorfrcrange="-45.43 45.43"/>
    </default>
    <default class="solid">
      <geom group="3" condim="1" margin="0.001"/>
      <default class="sole">
        <geom type="sphere" size="0.022" pos="-0.002 0 -0.213" condim="6" friction="1 0.02 0.01"/>
      </default>
      <default class="motor">
        <geom type="cylinder" size="0.046 0.02" zaxis="0 -1 0"/>
      </default>
      <default class="thigh">
        <geom type="box" size="0.017 0.01225 0.1065" pos="0 0 -0.1065"/>
      </default>
      <default class="shin">
        <geom type="cylinder" size="0.013 0.06" pos="0.01 0 -0.06" euler="0 -0.2 0"/>
      </default>
      <default class="ankle">
        <geom type="cylinder" size="0.011 0.0325" pos="0.02 0 -0.148" euler="0 0.05 0"/>
      </default>
    </default>
    <default class="look">
      <geom type="capsule" group="2" contype="0" conaffinity="0" mass="0" material="shell"/>
      <default class="look_hip">
        <geom type="cylinder" size="0.044 0.024" zaxis="1 0 0" material="rubber"/>
      </default>
      <default class="look_motor">
        <geom type="cylinder" size="0.047 0.03" zaxis="0 1 0"/>
      </default>
      <default class="look_thigh">
        <geom type="ellipsoid" size="0.031 0.018 0.135" pos="-0.003 0 -0.095"/>
      </default>
      <default class="look_knee">
        <geom type="cylinder" size="0.018 0.015" zaxis="0 1 0"/>
      </default>
      <default class="look_shin">
        <geom size="0.012" fromto="0 0 0 0.02 0 -0.13"/>
      </default>
      <default class="look_ankle">
        <geom size="0.01" fromto="0.02 0 -0.13 0 0 -0.205" material="rubber"/>
      </default>
      <default class="look_foot">
        <geom type="sphere" size="0.022" pos="-0.002 0 -0.213" material="rubber"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.445">
      <freejoint/>
      <inertial mass="6.921" pos="0.021112 0 -0.005366"
        diaginertia="0.107027 0.0980771 0.0244531" quat="-0.000543471 0.713435 -0.00173769 0.700719"/>
      <geom name="trunk" class="solid" type="box" size="0.1881 0.04675 0.057"/>
      <geom name="head" class="solid" type="cylinder" size="0.05 0.045" pos="0.285 0 0.01"/>
      <geom name="lidar" class="solid" type="sphere" size="0.047" pos="0.293 0 -0.06"/>
      <geom class="look" type="box" size="0.15 0.06 0.05"/>
      <geom class="look" size="0.056" fromto="-0.12 0.035 0 0.12 0.035 0"/>
      <geom class="look" size="0.056" fromto="-0.12 -0.035 0 0.12 -0.035 0"/>
      <geom class="look" size="0.048" fromto="-0.2 0 0.008 0.255 0 0.008"/>
      <geom class="look" type="box" size="0.1 0.03 0.004" pos="0 0 0.056" material="rubber"/>
      <geom class="look" type="ellipsoid" size="0.062 0.058 0.052" pos="0.273 0 0.008"/>
      <geom class="look" type="ellipsoid" size="0.03 0.045 0.028" pos="0.311 0 0.012" material="rubber"/>
      <geom class="look" type="sphere" size="0.007" pos="0.334 0.02 0.018" material="lamp"/>
      <geom class="look" type="sphere" size="0.007" pos="0.334 -0.02 0.018" material="lamp"/>
      <geom class="look" type="sphere" size="0.04" pos="0.293 0 -0.055" material="rubber"/>

      <body name="FL_hip" pos="0.1934 0.0465 0">
        <joint name="FL_hip_joint" class="roll"/>
        <inertial mass="0.678" pos="-0.0054 0.00194 -0.000105"
          diaginertia="0.00088403 0.000596003 0.000479967" quat="0.497014 0.499245 0.505462 0.498237"/>
        <geom class="motor" pos="0 0.08 0"/>
        <geom class="look_hip"/>
        <body name="FL_thigh" pos="0 0.0955 0">
          <joint name="FL_thigh_joint" class="pitch"/>
          <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327"
            diaginertia="0.00594973 0.00584149 0.000878787" quat="0.829533 0.0847635 -0.0200632 0.551623"/>
          <geom class="thigh"/>
          <geom class="look_motor" pos="0 -0.02 0"/>
          <geom class="look_thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <joint name="FL_calf_joint" class="knee"/>
            <inertial mass="0.241352" pos="0.00629595 -0.000622121 -0.141417"
              diaginertia="0.0014901 0.00146356 5.31397e-05" quat="0.710672 0.00154099 -0.00450087 0.703508"/>
            <geom class="shin" size="0.012 0.06" pos="0.008 0 -0.06" euler="0 -0.21 0"/>
            <geom class="ankle"/>
            <geom name="FL_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="FR_hip" pos="0.1934 -0.0465 0">
        <joint name="FR_hip_joint" class="roll"/>
        <inertial mass="0.678" pos="-0.0054 -0.00194 -0.000105"
          diaginertia="0.00088403 0.000596003 0.000479967" quat="0.498237 0.505462 0.499245 0.497014"/>
        <geom class="motor" pos="0 -0.08 0"/>
        <geom class="look_hip"/>
        <body name="FR_thigh" pos="0 -0.0955 0">
          <joint name="FR_thigh_joint" class="pitch"/>
          <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327"
            diaginertia="0.00594973 0.00584149 0.000878787" quat="0.551623 -0.0200632 0.0847635 0.829533"/>
          <geom class="thigh"/>
          <geom class="look_motor" pos="0 0.02 0"/>
          <geom class="look_thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <joint name="FR_calf_joint" class="knee"/>
            <inertial mass="0.241352" pos="0.00629595 0.000622121 -0.141417"
              diaginertia="0.0014901 0.00146356 5.31397e-05" quat="0.703508 -0.00450087 0.00154099 0.710672"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="FR_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.1934 0.0465 0">
        <joint name="RL_hip_joint" class="roll"/>
        <inertial mass="0.678" pos="0.0054 0.00194 -0.000105"
          diaginertia="0.00088403 0.000596003 0.000479967" quat="0.505462 0.498237 0.497014 0.499245"/>
        <geom class="motor" pos="0 0.08 0"/>
        <geom class="look_hip"/>
        <body name="RL_thigh" pos="0 0.0955 0">
          <joint name="RL_thigh_joint" class="pitch" range="-0.5236 1.5708"/>
          <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327"
            diaginertia="0.00594973 0.00584149 0.000878787" quat="0.829533 0.0847635 -0.0200632 0.551623"/>
          <geom class="thigh"/>
          <geom class="look_motor" pos="0 -0.02 0"/>
          <geom class="look_thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <joint name="RL_calf_joint" class="knee"/>
            <inertial mass="0.241352" pos="0.00629595 -0.000622121 -0.141417"
              diaginertia="0.0014901 0.00146356 5.31397e-05" quat="0.710672 0.00154099 -0.00450087 0.703508"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="RL_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.1934 -0.0465 0">
        <joint name="RR_hip_joint" class="roll"/>
        <inertial mass="0.678" pos="0.0054 -0.00194 -0.000105"
          diaginertia="0.00088403 0.000596003 0.000479967" quat="0.499245 0.497014 0.498237 0.505462"/>
        <geom class="motor" pos="0 -0.08 0"/>
        <geom class="look_hip"/>
        <body name="RR_thigh" pos="0 -0.0955 0">
          <joint name="RR_thigh_joint" class="pitch" range="-0.5236 1.5708"/>
          <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327"
            diaginertia="0.00594973 0.00584149 0.000878787" quat="0.551623 -0.0200632 0.0847635 0.829533"/>
          <geom class="thigh"/>
          <geom class="look_motor" pos="0 0.02 0"/>
          <geom class="look_thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <joint name="RR_calf_joint" class="knee"/>
            <inertial mass="0.241352" pos="0.00629595 0.000622121 -0.141417"
              diaginertia="0.0014901 0.00146356 5.31397e-05" quat="0.703508 -0.00450087 0.00154099 0.710672"/>
            <geom class="shin"/>
            <geom class="ankle"/>
            <geom name="RR_foot" class="sole"/>
            <geom class="look_knee"/>
            <geom class="look_shin"/>
            <geom class="look_ankle"/>
            <geom class="look_foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
